"""Several labels a row, in each form that a table gives them and gets them back."""

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from afield.errors import AfieldError
from afield.io.label_format import LabelFormat
from afield.io.options import ReadOptions
from afield.io.output.tables import open_output, with_columns
from afield.io.reading import read, read_with

TAGS = [["a"], ["a", "b"], ["b"], ["b", "c"], ["c"], None]


@pytest.fixture
def table(tmp_path):
    def save(header, cells):
        lines = [f"text\t{header}", *(f"text number {n}\t{cell}" for n, cell in enumerate(cells))]
        (tmp_path / "t.tsv").write_text("\n".join(lines), "utf-8")
        return tmp_path / "t.tsv"

    return save


@pytest.mark.parametrize(
    ("header", "cells", "options", "form"),
    [
        ("label", ["a", "a,b", "b", "b,c", "c", ""], {}, "joined"),
        ("label", ["a", "a, b", "b", "b, c", "c", ""], {}, "joined"),
        ("label", ["a", "a; b", "b", "b;c;", "c", ""], {}, "joined"),
        ("label", ["a", "a|b", "b", "b|c", "c", ""], {}, "joined"),
        ("label", ["a", "a#b", "b", "b#c", "c", "#N/A"], {}, "joined"),
        ("label", ["a", "a/b", "b", "b/c", "c", ""], {"label_separator": "/"}, "joined"),
        ("label", ['["a"]', "['a', 'b']", "b", "['b' 'c']", '["c"]', ""], {}, "lists"),
        ("label", ["a", '{"choices": ["a", "b"]}', "b", "[b, c]", '{"c": 1, "a": 0}', ""],
         {}, "lists"),
        ("label", ["('a',)", "{'a', 'b'}", "b", "{'choices': ['b', 'c']}", "c", ""], {}, "lists"),
        ("a\tb\tc", ["Y\tN\tN", "Y\tY\tN", "\t✓\t", "N\tY\tY", "N\tN\tY", "\t\t"],
         {"label": ["a", "b", "c"]}, "indicators"),
        ("label", ["a", "a;b", "b", '["b", "c"]', "c", ""], {}, "joined"),
        ("label\tlabel", ["a\t", "a\tb", "\tb", "b\tc", "c\tc", "\t"], {}, "repeated"),
        ("Labels\tLabels", ["a\t", "a\tb", "\tb", "b\tc", "c\t", "\t"], {}, "repeated"),
        ("x\ty", ["a\t", "a\tb", "\tb", "b\tc", "c\t", "\t"], {"label": ["x", "y"]}, "repeated"),
        ("a\tb\tc", ["1\t0\t0", "1\t1\t0", "\tx\t", "0\t1.0\tTRUE", "0\t0\t1", "\t\t"],
         {"label": ["a", "b", "c"]}, "indicators"),
    ],
)  # fmt: skip
def test_every_form_gives_lists(table, header, cells, options, form):
    data = read(table(header, cells), purpose="fit", **options)
    assert (data.labels.tolist(), data.label_format.form) == (TAGS, form)


def test_a_row_may_have_no_label(table, caplog):
    read(table("label", ["a", "a;b", "b", "[]"]), purpose="fit")
    assert "no label applies: 1" in caplog.text
    assert read(table("label", ["a", "a;b", "b", "[]"])).labels.tolist()[1:] == [
        ["a", "b"],
        ["b"],
        [],
    ]
    data = read(table("a\tb", ["1\t0", "0\t1", "0\t0"]), label=["a", "b"])
    assert data.labels.tolist() == [["a"], ["b"], []]


@pytest.mark.parametrize(
    ("header", "cells", "options", "classes"),
    [
        ("a\tb", ["1\t0", "0\t1"] * 3, {"label": ["a", "b"]}, "ab"),
        ("a\tb", ["1\t0", "0\t1"] * 3, {}, "ab"),
        ("label", ["[1, 0]", "[0. 1.]"] * 3, {}, "01"),
        ("label", ['["a"]', '["b"]'] * 3, {}, "ab"),
        ("label", ["4,5", "4", "5"] * 3, {}, ["4,5", "4", "5"]),
        ("label", ["C#", "[deleted]"] * 3, {}, ["C#", "[deleted]"]),
        ("label", ["a;b", "a", "b"] * 3, {"label_separator": "none"}, ["a;b", "a", "b"]),
    ],
)
def test_one_label_a_row_is_a_plain_class(table, header, cells, options, classes):
    data = read(table(header, cells), purpose="fit", **options)
    assert (data.labels.tolist(), data.label_format) == (list(classes) * 3, None)


def test_a_cell_that_could_be_one_class_names_the_option(table, caplog):
    assert read(table("label", ["Billing, other", "Shipping"])).labels[0] == "Billing, other"
    assert "`label_separator=','`" in caplog.text
    for cells in (["Billing, other", "Billing", "other"], ["a|x", "a|y", "b|x", "b|y"]):
        with pytest.raises(AfieldError, match=r"one class or several.*`label_separator=none`"):
            read(table("label", cells))
    assert read(table("label", cells), purpose="predict").labels is None


def test_an_odd_cell_among_zeros_and_ones_is_refused(table):
    with pytest.raises(AfieldError, match=r"holds 'n/a'. Make each cell 0, 1 or empty"):
        read(table("a\tb", ["1\t0", "0\t1", "n/a\t1"]), label=["a", "b"])
    for yes, no in (("ja", "nein"), ("1", "-1")):
        with pytest.raises(AfieldError, match="Make each cell 0, 1 or empty"):
            read(table("a\tb", [f"{yes}\t{no}", f"{no}\t{no}"]), label=["a", "b"])


def test_a_model_says_which_kind_it_needs(table):
    several, one = ReadOptions(multilabel=True), ReadOptions(multilabel=False)
    assert read_with(table("label", ["a", "b"]), several).labels.tolist() == [["a"], ["b"]]
    assert read_with(table("label", ["a, b"]), several).labels.tolist() == [["a", "b"]]
    assert read_with(table("label", ["a b", "a", "b"]), several).labels[0] == ["a b"]
    assert read_with(table("label", ["a, b"]), one).labels.tolist() == ["a, b"]
    with pytest.raises(AfieldError, match="one class a row"):
        read_with(table("label", ["a", "b", "a;b"]), one)
    remembered = read(table("x\ty", ["a/b\t1"]), label="x", label_separator="/").role_columns
    options = ReadOptions(multilabel=True, remembered=remembered, purpose="predict")
    assert read_with(table("x\ty", ["b/c\t1"]), options).labels.tolist() == [["b", "c"]]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frames_lists_keep_their_values(frame):
    data = read(frame({"text": list("abcd"), "label": [[7], [7, 9], [], None]}))
    assert data.labels.tolist() == [[7], [7, 9], [], None]


FORMATS = [
    LabelFormat("lists"),
    LabelFormat("joined", "#"),
    LabelFormat("indicators", columns=("0", "1", "2")),
    LabelFormat("vectors", columns=("0", "1", "2")),
    LabelFormat("repeated", columns=("a", "b", "c")),
]


@pytest.mark.parametrize("form", FORMATS, ids=lambda form: form.form)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@given(rows=st.lists(st.none() | st.sets(st.sampled_from("012"), min_size=1).map(sorted)))
def test_predictions_read_back_in_their_form(tmp_path_factory, form, suffix, rows):
    rows = [["0", "1", "2"], ["2"], *rows]
    path = tmp_path_factory.getbasetemp() / f"tags.{suffix}"
    with open_output(path) as writer:
        for row in rows:
            columns = form.to_columns("p", [row])
            writer.write(with_columns(pl.DataFrame({"text": ["some words"]}), columns))
    data = read(path, label=list(columns), label_separator=form.separator or None)
    prefix = "p_" if form.form == "indicators" else ""
    assert data.labels.tolist() == [row and [prefix + label for label in row] for row in rows]
    assert data.label_format.form == form.form


def test_labels_beyond_the_repeated_columns_join_the_last():
    columns = LabelFormat("repeated", columns=("x", "y")).to_columns("p", [["a", "b", "c"], []])
    assert pl.DataFrame(columns).rows() == [("a", "b;c"), (None, None)]
