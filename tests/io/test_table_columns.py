"""Which columns are taken, and what their cells become."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image

from afield.errors import AfieldError
from afield.io.labels import label_key
from afield.io.options import ReadOptions
from afield.io.output.tables import open_output
from afield.io.reading import open_source, read

TEXTS = [f"this is text number {number}" for number in range(12)]


@pytest.fixture
def table(tmp_path):
    def save(name="table.csv", **columns):
        with open_output(tmp_path / name) as writer:
            writer.write(pl.DataFrame(columns))
        return tmp_path / name

    return save


def test_named_columns_are_joined_and_paired(table):
    path = table(Subject=["Hi", None, None], Body=["there", "only", None], reply=["a", "b", "c"])
    assert read(path, text=["subject", "2"]).inputs == ["Hi\nthere", "only", None]
    assert read(path, text="Body", text_pair="reply").inputs == [
        ("there", "a"),
        ("only", "b"),
        None,
    ]
    with pytest.raises(AfieldError, match=r"no column 'nope'.*'Subject', 'Body', 'reply'.*`text=`"):
        read(path, text="nope")


def test_columns_are_found_only_where_unambiguous(table):
    moods = ["up", "down"] * 6
    path = table(id=range(12), blurb=TEXTS, mood=moods)
    assert (read(path).inputs, read(path).labels.tolist()) == (TEXTS, moods)
    assert read(path, purpose="predict").labels is None
    assert read(path, purpose="predict", label="dropped").labels is None
    path = table(blurb=TEXTS, mood=moods, tone=moods)
    assert read(path).labels is None
    with pytest.raises(AfieldError, match=r"'mood', 'tone' could be it.*`label=`"):
        read(path, purpose="fit")
    with pytest.raises(AfieldError, match=r"no label column.*'blurb', 'Airline'.*`label=`"):
        read(table(blurb=TEXTS, Airline=moods), purpose="fit")
    longer = [f"{text}, and more" for text in TEXTS]
    longest = [f"{text} than that" for text in longer]
    for columns in (
        {"subject": TEXTS, "body": longer},
        {"comment": TEXTS, "post": longer},
        {"id": range(12), "claim": longer, "evidence_text": longest},
    ):
        with pytest.raises(AfieldError, match=r"several columns.*`text=`"):
            read(table(**columns))


@pytest.mark.parametrize(
    "names",
    [
        ("Tweet", "Sentiment", "Airline"),
        ("Headline", "Category", "Source"),
        ("Review Text", "Rating", "Product ID"),
        ("Message", "Intent", "Category"),
    ],
)
def test_a_spreadsheets_own_names(table, caplog, names):
    labels, places = ["up", "down"] * 6, ["north"] * 6 + ["south"] * 6
    times = [f"Tue 24 Feb 11:{minute}" for minute in range(12)]
    path = table(**dict(zip(names, (TEXTS, labels, places), strict=True)), Posted=times)
    data = read(path, purpose="fit")
    assert (data.inputs, data.labels.tolist(), data.domains) == (TEXTS, labels, None)
    assert f"If {names[2]!r} says where a row comes from, name it with `domain=`" in caplog.text
    caplog.clear()
    assert read(path, domain=names[2]).domains.tolist() == places
    assert read([path, path]).domains is not None
    assert "`domain=`" not in caplog.text


def test_a_domain_is_suggested_only_if_it_varies_however_late(table, caplog):
    texts = [f"text number {number}" for number in range(5001)]
    assert read(table(text=texts, Airline=["Delta"] * 5000 + ["delta"])).labels is None
    assert not caplog.text
    read(table(text=texts, Airline=["Delta"] * 5000 + ["United"]))
    assert "If 'Airline' says" in caplog.text


def test_one_spelling_a_class_in_any_order_and_chunk(table):
    labels = ["Pos", " pos ", "POS", "Neg", "Neg", "neg.", None, "1.0", "1"]
    expected = ["pos"] * 3 + ["Neg"] * 3 + [None, "1", "1"]
    for step in (1, -1):
        with open_source(
            table(text=TEXTS[:9], label=labels[::step], domain=labels[::step])
        ) as source:
            rows = [chunk.dataset for chunk in source.chunks(1)][::step]
        assert [row.labels[0] for row in rows] == [row.domains[0] for row in rows] == expected


@pytest.mark.parametrize(
    ("spellings", "kept", "note"),
    [
        (["m2", "m²", "IT", "it", "Maße", "Masse"], 6, None),
        (["é", "e\u0301", "ＡBC", "ABC", "Spam", "spam"], 3, "'Spam' as 'spam'"),
        (["NO", "no", "YES", "yes"], 2, "'NO' as 'no'"),
        (["ok"] * 11 + ["OK"], 1, "'OK' as 'ok'"),
    ],
)
def test_only_spellings_of_one_word_merge_and_each_merge_is_named(
    table, caplog, spellings, kept, note
):
    data = read(table(text=TEXTS[: len(spellings)], label=spellings, domain=spellings))
    assert len(set(data.labels)) == len(set(data.domains)) == kept
    assert caplog.text.count(note) == 2 if note else not caplog.text


def test_fit_names_ignored_columns_and_suggests_no_copy_of_the_label(table, caplog):
    labels, shops = ["a", "b", "c"] * 4, ["north"] * 6 + ["south"] * 6
    named = [{"a": "one", "b": "two", "c": "three"}[label] for label in labels]
    coarse = ["left", "left", "right"] * 4
    read(table(text=TEXTS, label=labels, named=named, coarse=coarse, area=shops), purpose="fit")
    assert "If 'area' says" in caplog.text
    assert "ignoring the columns 'named', 'coarse', 'area'" in caplog.text


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_row_numbers_count_blank_and_filtered_rows(table, suffix):
    columns = {"text": ["a", None, "c", "d", "e"], "split": ["test", None, "test", "train", "test"]}
    with open_source(table(f"t.{suffix}", **columns), ReadOptions(split="test")) as source:
        assert [n for chunk in source.chunks(2) for n in chunk.row_numbers] == [1, 3, 5]


def test_an_index_is_kept():
    frame = pd.DataFrame({"text": ["a", "b"]}, index=["t-7", "t-9"])
    with open_source(frame) as source:
        assert next(source.chunks()).table.rows() == [("a", "t-7"), ("b", "t-9")]


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet", "xlsx"])
def test_labels_of_files_are_text(table, suffix):
    labels = [1, -1, None] if suffix == "csv" else [1.0, -1.0, None]
    path = table(f"t.{suffix}", text=TEXTS[:3], label=labels)
    assert read(path).labels.tolist() == ["1", "-1", None]


def test_label_key():
    assert {label_key(value) for value in (1, 1.0, np.float32(1), np.int8(1), " 1", "1.0")} == {"1"}
    assert label_key(np.True_) == label_key("TRUE")
    assert len({label_key(value) for value in ("007", "7", "1.1", "1.10")}) == 4


def test_scores_are_refused_except_to_predict(table):
    path = table("t.parquet", text=TEXTS, label=[number / 13 for number in range(12)])
    with pytest.raises(AfieldError, match="scores, not classes"):
        read(path)
    assert read(path, purpose="predict").labels is None


def test_half_stars_and_commas_can_be_classes(table):
    assert read(table(text=TEXTS, label=[4.5, 5.0] * 6)).labels[0] == "4.5"
    assert read(table(text=TEXTS, label=["Food, drink", "Toys"] * 6)).labels[0] == "Food, drink"


def test_split(table):
    path = table("t.parquet", text=["a", "b", "c"], split=["train", "Dev", "train"])
    assert (len(read(path, split="all")), read(path, split="dev").inputs) == (3, ["b"])
    with pytest.raises(AfieldError, match=r"'split' holds 'train', 'Dev'. Check `split=`"):
        read(path, split="test")
    path = table(text=TEXTS, label=["a", "b"] * 6, split=["train"] * 8 + ["test"] * 4)
    assert len(read(path, purpose="fit", split="train")) == 8
    assert len(read(path, purpose="fit", split="all")) == len(read(path, purpose="predict")) == 12
    with pytest.raises(AfieldError, match=r"the splits 'test', 'train'.*`split=all`"):
        read(path, purpose="fit")
    assert len(read(table(text=["a", "b"], split=["left", "right"]))) == 2


def test_splits_are_told_by_their_values_and_across_files(table):
    path = table(text=TEXTS, label=["a", "b"] * 6, subset=["train"] * 8 + ["test"] * 4)
    halves = [table(f"{split}.csv", text=["a"], split=[split]) for split in ("train", "test1")]
    for source, rows in ((path, 8), (halves, 1)):
        with pytest.raises(AfieldError, match="the splits 'test"):
            read(source)
        assert len(read(source, split="train")) == rows
    assert read(table(text=["test"])).inputs == ["test"]


def test_partition_folders_are_columns(tmp_path):
    top = tmp_path / "label=above"
    for name in ("007", "New%20York", "__HIVE_DEFAULT_PARTITION__"):
        (top / f"domain={name}").mkdir(parents=True)
        pl.DataFrame({"text": ["a"]}).write_parquet(top / f"domain={name}/0.parquet")
    data = read(top)
    assert (data.domains.tolist(), data.labels) == (["007", "New York", None], None)


def test_each_file_is_a_domain(table):
    paths = [table("books.csv.gz", Text=["a"], label=["X"]), table("toys.json", text=["b"], n=[1])]
    data = read(paths)
    assert (data.inputs, list(data.labels), list(data.domains)) == (
        ["a", "b"],
        ["X", None],
        ["books", "toys"],
    )
    assert read(paths[:1]).domains is None
    with open_source(paths) as source:
        joined = pl.concat(chunk.table for chunk in source.chunks())
    assert joined.columns == ["Text", "label", "n", "source_file"]
    assert joined["source_file"].to_list() == list(map(str, paths))


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_features(table, suffix):
    matrix = np.random.default_rng(0).normal(size=(5000, 3)).astype(np.float32)
    data = read(table(f"t.{suffix}", label=["a", "b"] * 2500, features=matrix))
    assert data.inputs.dtype == np.float32
    np.testing.assert_array_equal(data.inputs, matrix)


def test_the_origin_of_features_survives_the_formula_guard(table):
    origin = "--encoder models(2)/tiny --readout 1:mean"
    data = read(table(features=[[1.0]], features_by=[origin]))
    assert data.features_by == data.inputs.origin == origin


def test_faulty_features(table):
    with pytest.raises(AfieldError, match="row 2: the features hold NaN"):
        read(table("t.parquet", features=[[1.0], [float("nan")]]))
    with pytest.raises(AfieldError, match=r"lengths \[1, 2\]"):
        read(table("t.parquet", features=[[1.0], [1.0, 2.0]]))
    missing = read(table("t.parquet", features=[[1.0], None])).inputs
    np.testing.assert_array_equal(missing, [[1], [np.nan]])
    assert read(table(text=["a b"], features=["waterproof"])).inputs == ["a b"]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pl.LazyFrame])
def test_frames_keep_their_values_and_rows(frame):
    data = read(frame({"Text": ["a", None, "c"], "label": [1, 0, 1], "domain": ["X", None, "x"]}))
    assert (data.inputs, data.domains.tolist()) == (["a", None, "c"], ["X", None, "x"])
    assert (data.labels.tolist(), data.labels.dtype.kind) == ([1, 0, 1], "i")


def test_pandas_objects():
    image = Image.new("RGB", (2, 2))
    data = read(pd.DataFrame({"image": [image, None], "label": [1, "b"], "at": pd.Timestamp(0)}))
    assert (data.inputs, data.labels.tolist()) == ([image, None], [1, "b"])
    assert read(pd.DataFrame({"features": list(np.eye(2))})).inputs.tolist() == [[1, 0], [0, 1]]


def test_hugging_face_datasets(tmp_path):
    datasets = pytest.importorskip("datasets")
    features = {"img": datasets.Image(), "label": datasets.ClassLabel(names=["cat", "dog"])}
    columns = {"img": [Image.new("RGB", (2, 2))] * 2, "label": [1, -1]}
    dataset = datasets.Dataset.from_dict(columns, datasets.Features(features))
    datasets.DatasetDict(train=dataset, test=dataset).save_to_disk(tmp_path)
    for data in (read(dataset), read(tmp_path, split="test"), read(dataset.to_iterable_dataset())):
        assert data.labels.tolist() == ["dog", None]
        assert data.inputs[0].startswith(b"\x89PNG")
    assert len(read(tmp_path, split="all")) == 4
    with pytest.raises(AfieldError, match=r"'test', 'train'.*`split=`"):
        read(tmp_path)


def test_missing_package_and_missing_file(monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(AfieldError, match=r"no file someone/reviews.*needs the extra datasets"):
        read("someone/reviews")
    with pytest.raises(AfieldError, match="no file or folder"):
        read("someone/reviews.csv")


def test_reading_imports_nothing_heavy(table):
    script = (
        "import sys; from afield.io.reading import read; read(sys.argv[1]);"
        "print({'torch', 'scipy', 'sklearn', 'pandas', 'pyarrow', 'PIL'} & set(sys.modules))"
    )
    path = table("t.csv", text=TEXTS)
    assert subprocess.check_output([sys.executable, "-c", script, path]).strip() == b"set()"
