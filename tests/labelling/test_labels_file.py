"""The page's writes to a user's table."""

from concurrent.futures import ThreadPoolExecutor

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import afield
from afield.io.inputs import as_inputs
from afield.io.options import ReadOptions
from afield.labelling.table import LabelsFile


def write(path, text, label):
    LabelsFile(path, ReadOptions(), []).write(as_inputs([text]), label, {"row": 7})


def key(text):
    return as_inputs([text]).content_hashes()[0]


TEXTS = st.one_of(
    st.text(min_size=1, max_size=12).filter(lambda text: text.strip().strip("'\0\ufeff")),
    st.sampled_from(["=1+1", "007", "a\r\nb", "a;b;c", "total", "text", "_x000D_", "\x0b!", "1.0"]),
)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx"])
@settings(max_examples=10)
@given(st.lists(st.tuples(TEXTS, st.sampled_from(["good", "bad", None])), min_size=1, max_size=4))
def test_the_table_reads_back_as_it_was_answered(tmp_path_factory, suffix, answers):
    path, expected = tmp_path_factory.mktemp("table") / f"mine{suffix}", {}
    for text, label in [("a first row", "good"), *answers]:
        write(path, text, label)
        expected[key(text)] = label
    data = afield.read(path)
    assert list(zip(map(key, data.inputs), data.labels, strict=True)) == list(expected.items())


def test_a_csv_keeps_all_that_is_the_users(tmp_path):
    path = tmp_path / "mine.csv"
    lines = ["My labels;;", "Notes;Text;Label", "=A1;café one;good", "", "why?;café two;"]
    path.write_bytes("\r\n".join(lines).encode("utf-16"))
    write(path, "café two", "bad")
    write(path, "=three", "good")
    assert path.read_text("utf-8-sig").splitlines() == [
        "My labels;;;",
        "Notes;Text;Label;row",
        "=A1;café one;good;",
        "",
        "why?;café two;bad;",
        ";'=three;good;7",
    ]


def test_a_workbook_keeps_its_sheets_formulas_and_formats(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "mine.xlsx"
    book.active["A1"] = "=COUNTA(Rows!B:B)"
    sheet = book.create_sheet("Rows")
    for row in (["text", "label", "cost"], ["one", "good", 0.25], ["two", None, "=C2*2"]):
        sheet.append(row)
    sheet["C2"].number_format = "0%"
    book.save(path)
    write(path, "two", "bad")
    write(path, "=three", "good")
    first, sheet = openpyxl.load_workbook(path).worksheets
    assert first["A1"].value == "=COUNTA(Rows!B:B)" and sheet["C2"].number_format == "0%"
    assert list(sheet.values)[2:] == [("two", "bad", "=C2*2", None), ("=three", "good", None, 7)]
    assert sheet["A4"].data_type == "s"


def test_a_row_that_a_cell_cannot_hold_is_refused_and_nothing_changes(tmp_path):
    write(path := tmp_path / "mine.xlsx", "one", "good")
    before = path.read_bytes()
    with pytest.raises(afield.AfieldError, match="cannot hold"):
        write(path, "long " * 9000, "bad")
    assert path.read_bytes() == before


def test_a_table_whose_rows_were_all_deleted_is_filled_again(tmp_path):
    (path := tmp_path / "mine.csv").write_text("text,label,notes\n")
    write(path, "one", "good")
    assert path.read_text("utf-8-sig").splitlines() == ["text,label,notes,row", "one,good,,7"]


def test_writers_at_once_lose_no_answer(tmp_path):
    texts = [f"text {number}" for number in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda text: write(tmp_path / "mine.csv", text, "good"), texts))
    assert set(afield.read(tmp_path / "mine.csv").inputs) == set(texts)


@pytest.mark.parametrize(
    "content",
    [
        'text,label\none,"[1, 0, 0]"\ntwo,"[0, 1, 1]"\n',
        "text,up,down\none,1,0\ntwo,1,1\n",
        "text,up,down\n",
    ],
)
def test_a_table_of_zeros_and_ones_is_refused_at_the_start(tmp_path, content):
    (path := tmp_path / "mine.csv").write_text(content)
    with pytest.raises(afield.AfieldError, match="another `labels=`"):
        LabelsFile(path, ReadOptions(remembered={"label": ["up", "down"]}), [])


def test_a_label_that_would_read_back_as_another_is_refused(tmp_path):
    with pytest.raises(afield.AfieldError, match="would not read back"):
        write(tmp_path / "mine.csv", "one", '["0", "1"]')
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("label", ["stars", "label"])
def test_a_bare_header_of_the_models_own_columns_takes_answers(tmp_path, suffix, label):
    path = tmp_path / f"mine{suffix}"
    if suffix == ".csv":
        path.write_text(f"review,{label}\n")
    else:
        (book := openpyxl.Workbook()).active.append(["review", label])
        book.save(path)
    options = ReadOptions(remembered={"text": "review", "label": "stars"})
    LabelsFile(path, options, []).write(as_inputs(["one"]), "good", {})
    data = afield.read(path, text="review", label=label)
    assert (data.inputs, data.labels.tolist()) == (["one"], ["good"])


@pytest.mark.parametrize("name", ["=>", "+A1", "'tis"])
def test_a_class_or_domain_that_looks_like_a_formula_reads_back(tmp_path, name):
    path = tmp_path / "mine.csv"
    LabelsFile(path, ReadOptions(), []).write(as_inputs(["one"]), name, {"domain": name})
    data = afield.read(path)
    assert data.labels.tolist() == data.domains.tolist() == [name]
