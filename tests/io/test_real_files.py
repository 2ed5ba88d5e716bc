"""The benchmark of real files: as publishers wrote them, and as users' tools export them."""

import os
from collections import Counter
from pathlib import Path

import polars as pl
import pytest

import afield
from afield.encoders.checkpoint import find_checkpoint
from afield.encoders.choice import ENGLISH_TEXTS
from afield.errors import AfieldError
from afield.io.reading import read

OPINIONS, SHAPES = {"good", "bad", "query"}, {"box", "disc", "peak"}


def real(name):
    path = Path(os.environ.get("AFIELD_DATA", ""), name).absolute()
    return path if path.exists() else pytest.skip(f"AFIELD_DATA holds no {name}")


@pytest.mark.parametrize(
    ("name", "rows", "some_labels"),
    [
        ("imdb_labelled.txt", 1000, {"0": 500, "1": 500}),
        ("Sentences_AllAgree.txt", 2264, {"neutral": 1391, "positive": 570, "negative": 303}),
        ("oracle.xlsx", 1600, {"0": 1202, "-1": 398}),
        ("banking77_test.csv", 3080, {"Refund_not_showing_up": 40, "reverted_card_payment?": 40}),
    ],
)
def test_published_files(name, rows, some_labels):
    data = read(real(f"as_published/{name}"))
    assert len(data) == rows
    assert some_labels.items() <= Counter(data.labels).items()


def test_published_scores():
    path = real("as_published/Ethos_Dataset_Binary.csv")
    with pytest.raises(AfieldError, match=r"'isHate'.*scores, not classes \(43"):
        read(path)
    assert len(read(path, purpose="predict")) == 998


EXPORTS = [
    ("nested_json/export.json", [], 24, OPINIONS),
    ("rejected_labels/db-out.jsonl", ["--where", "answer=accept"], 12, OPINIONS),
    ("survey/survey.csv", ["--text", "Q2", "--label", "Q1"], 24, OPINIONS),
    ("fasttext/train.txt", [], 24, OPINIONS),
    ("one_hot/onehot.csv", ["--label", "good", "--label", "bad", "--label", "query"], 24, OPINIONS),
    ("one_hot/vector.jsonl", [], 24, {"0", "1", "2"}),
    ("joined_labels/all.csv", [], 32, OPINIONS),
    ("text_folders/reviews", [], 20, {"good", "bad"}),
    ("zipped/table.zip", [], 24, OPINIONS),
    ("image_ids/labels.csv", [], 15, SHAPES),
    ("image_ids/with_ext.csv", [], 15, SHAPES),
    ("upload_paths/export.csv", [], 15, SHAPES),
    ("zipped/shapes.zip", [], 15, SHAPES),
    ("heic/photos", [], 15, SHAPES),
]


@pytest.mark.parametrize(
    ("name", "options", "rows", "classes"), EXPORTS, ids=[e[0] for e in EXPORTS]
)
def test_an_export_is_fitted_and_predicted(run, tiny, name, options, rows, classes):
    path, encoder = real(f"users_files/{name}"), tiny("vit" if classes == SHAPES else "bert")
    run("fit", path, *options, "--encoder", encoder, "-o", "model")
    assert set(afield.load("model").classes_) == classes
    run("predict", "model", path, *options, "-o", "out.parquet")
    predictions = pl.read_parquet("out.parquet")["prediction"]
    assert (len(predictions), predictions.null_count()) == (rows, 0)
    assert set(predictions.str.split("#").explode()) <= classes | {""}


def test_rejected_labels_are_refused_with_the_filter(run):
    path = real("users_files/rejected_labels/db-out.jsonl")
    assert "--where answer=accept" in run("fit", path, "-o", "model", status=2).err


@pytest.mark.parametrize("kind", ["html_mail", "emoji"])
def test_the_default_encoder_sees_what_a_reader_sees(run, kind):
    folder = real(f"users_files/{kind}")
    try:
        find_checkpoint(ENGLISH_TEXTS)
    except AfieldError as error:
        pytest.skip(f"The default encoder is not at hand: {error}")
    run("fit", folder / "train.csv", "-o", "model")
    run("predict", "model", folder / "new.csv", "-o", "out.csv")
    given, out = pl.read_csv(folder / "new.csv"), pl.read_csv("out.csv")
    assert out["prediction"].to_list() == given["label"].to_list()
    assert out["text"].equals(given["text"])


def test_workbooks_pass_through(run, text_model):
    folder = real("users_files/workbooks")
    text_model.save("model")
    assert len(run("predict", "model", folder / "error_cell.xlsx").out.splitlines()) == 3
    run("predict", "model", folder / "other_columns.xlsx", "-o", "out.csv")
    first = pl.read_csv("out.csv", infer_schema=False).row(0, named=True)
    shown = {"zip": "00501", "time": "09:30", "dur": "36:00", "pct": "25%", "small": "1e-10"}
    assert first.items() >= (shown | {"mixdate": "01/03/2024", "link": "open"}).items()
    assert len(set(read(folder / "merged_domains.xlsx").domains)) == 5
