"""Files as labelling tools, surveys and competitions export them."""

import json
import shutil
import zipfile
from pathlib import Path

import polars as pl
import pytest
from PIL import Image

from afield.cli.reading_options import as_arguments, reading_options
from afield.errors import AfieldError
from afield.io.images import open_image, pillow_formats
from afield.io.reading import open_source, read, read_with

TEXTS = [f"this is text number {number}" for number in range(12)]
LABELS = ["up", "down"] * 6


@pytest.fixture
def saved(tmp_path):
    def save(name, content=""):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            content = pl.DataFrame(content).write_csv()
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return path

    return save


def contents(source, **options):
    data = read(source, **{"purpose": "fit"} | options)
    return data.inputs, data.labels.tolist()


def tasks(key):
    def annotation(label):
        return {"id": 1, "result": [{"value": {"choices": [label]}, "type": "choices"}]}

    return [
        {
            "id": number,
            "annotations": [annotation(label), annotation("other")][: 1 + number % 2],
            "predictions": [annotation("guess")],
            "file_upload": "notes.csv",
            "data": {key: text} | ({"shop": {"name": "north"}} if number else {}),
            "created_at": f"2026-03-01T10:{number:02}:00Z",
        }
        for number, (text, label) in enumerate(zip(TEXTS, LABELS, strict=True))
    ]


@pytest.mark.parametrize("key", ["text", "blurb"])
def test_the_obvious_paths_into_nested_json_are_found(saved, key):
    path = saved("t.json", tasks(key))
    assert contents(path) == (TEXTS, LABELS)
    assert read(path, purpose="predict").inputs == TEXTS
    assert read(path).role_columns["text"] == f"data.{key}"
    with open_source(path) as source:
        assert next(source.chunks()).table.columns == list(tasks(key)[0])


def test_an_image_task_takes_its_label_from_the_annotation(saved):
    files, rows = [saved(f"images/a {number}.jpg") for number in range(12)], tasks("image")
    for row, file in zip(rows, files, strict=True):
        address = f"/data/local-files/?d=images%2F{file.name.replace(' ', '%20')}"
        row |= {"file_upload": file.name, "data": {"image": address}, "project": 1}
    assert contents(saved("t.json", rows)) == (files, LABELS)


def test_annotations_that_come_late_or_were_cancelled(saved):
    rows = [row | {"annotations": []} for row in tasks("text") * 30] + tasks("text")
    assert contents(saved("t.json", rows))[1][-12:] == LABELS
    for row in rows[-12:]:
        row["annotations"][0]["was_cancelled"] = row is rows[-1]
    with pytest.raises(
        AfieldError, match=r"rejects 1 of.*`where=annotations.0.was_cancelled=false`"
    ):
        read(saved("t.json", rows))


@pytest.mark.parametrize(
    "record",
    [
        lambda text, label: {"text": text, "label.responses": [label], "label.suggestion": "up"},
        lambda text, label: {
            "fields": {"text": text},
            "responses": {"label": [{"value": label, "user_id": "u1"}]},
            "suggestions": {"label": {"value": "up"}},
        },
        lambda text, label: {"text": text, "accept": [label], "year": 2026, "userId": "u1"},
    ],
)
def test_a_tools_own_records_are_not_the_label(saved, record):
    rows = [record(*row) | {"status": "completed"} for row in zip(TEXTS, LABELS, strict=True)]
    rows[0]["status"] = "pending"
    assert contents(saved("t.json", rows)) == (TEXTS, LABELS)


def test_chosen_options_rival_another_column_of_classes(saved):
    rows = [{"text": text, "accept": ["a", "b"], "flagged": False} for text in TEXTS]
    with pytest.raises(AfieldError, match="each of 'flagged', 'accept' could be it"):
        contents(saved("t.json", rows))


def test_a_taxonomys_paths_are_labels_and_spans_are_not(saved):
    assert contents(saved("t.json", [{"text": "a", "label": [["x", "y"]]}]))[1] == ["x > y"]
    with pytest.raises(AfieldError, match="not a label of the whole row"):
        read(saved("t.json", [{"text": "a", "label": [[0, 1, "ORG"]]}]))


def test_labels_joined_by_spaces_name_the_option(saved, caplog):
    path = saved("t.csv", {"text": TEXTS, "label": ["up", "down", "up down"] * 4})
    assert read(path).labels[2] == "up down"
    assert "`label_separator=' '`" in caplog.text
    assert read(path, label_separator=" ").labels[2] == ["up", "down"]


def test_a_plain_label_column_comes_before_a_path(saved):
    rows = [
        {"text": a, "mood": b, "spans": [{"label": "x"}]}
        for a, b in zip(TEXTS, LABELS, strict=True)
    ]
    assert contents(saved("t.json", rows)) == (TEXTS, LABELS)


def test_any_column_may_be_a_path(saved):
    path = saved("t.json", tasks("text"))
    data = read(path, label="annotations.result.value.choices", domain="data.shop.name")
    assert (data.labels[1], data.domains[:2].tolist()) == (["down", "other"], [None, "north"])
    assert read(path, where={"data.shop.name": "north"}).inputs == TEXTS[1:]
    with pytest.raises(AfieldError, match=r"no column 'data\.txt'.*'data\.text'"):
        read(path, text="data.txt")


@pytest.mark.parametrize(
    "other",
    [
        [f"Tue Feb {day + 10} 11:35:52 +0000 2015" for day in range(12)],
        ["1 March 2026", "2 March 2026"] * 6,
        ["01/03/2026", "02/03/2026"] * 6,
        ["2026-03", "2026-04"] * 6,
        ["1772359200", "1772359260"] * 6,
        ["3f2a9c1e-77b0-4c1d-9a55-0c8e1f2b3d40", "3f2a9c1e-77b0-4c1d-9a55-0c8e1f2b3d41"] * 6,
        ["ann@example.org", "bo@example.org"] * 6,
        [f"R_3f{number}x" for number in range(12)],
        ["Please look at this one again, it is odd"] * 2 + [None] * 10,
        ["yes"] * 2 + [None] * 10,
    ],
)
def test_dates_ids_and_nearly_empty_columns_are_never_taken(saved, other):
    assert contents(saved("t.csv", {"x": other, "blurb": TEXTS, "mood": LABELS})) == (TEXTS, LABELS)
    with pytest.raises(AfieldError, match="has no text"):
        read(saved("t.csv", {"x": other, "label": LABELS}))
    with pytest.raises(AfieldError, match="no label column"):
        read(saved("t.csv", {"x": other, "text": TEXTS}), purpose="fit")


def test_where_keeps_rows(saved):
    path = saved("t.csv", {"text": TEXTS, "label": LABELS, "n": [1, 2, 3] * 4})
    assert read(path, where={"N": 1, "label": "UP"}).inputs == TEXTS[::6]
    options = reading_options(where=["n=1", "n=2"], label=["label"], no_header=False)
    assert len(read_with(path, options)) == 8
    assert as_arguments(options) == ["--label=label", "--where=n=1", "--where=n=2"]
    with pytest.raises(AfieldError, match="'n' holds '1', '2', '3'"):
        read(path, where={"n": 4})
    with pytest.raises(AfieldError, match="COLUMN=VALUE"):
        reading_options(where=["n"])


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("answer", "accept", "reject"),
        ("is_approved", "yes", "no"),
        ("rejected", "0", "1"),
        ("status", "Validated", "Discarded"),
    ],
)
def test_rejected_labels_are_never_used(saved, name, good, bad):
    path = saved("t.csv", {"text": TEXTS, "label": LABELS, name: [good] * 11 + [bad]})
    with pytest.raises(AfieldError, match=f"rejects 1 of the labels.*`where={name}={good}`"):
        read(path)
    assert contents(path, where={name: good}) == (TEXTS[:11], LABELS[:11])
    assert contents(path, where={name: [good, bad]}) == (TEXTS, LABELS)
    assert contents(path, purpose="predict") == (TEXTS, [*LABELS[:11], None])


def test_verdicts_among_other_words_or_on_a_single_label(saved):
    review = ["Approved", "Rejected", "Ask Ann"] * 4
    with pytest.raises(AfieldError, match="rejects 4 of the labels"):
        read(saved("t.csv", {"text": TEXTS, "label": LABELS, "review": review}))
    with pytest.raises(AfieldError, match="`label=review`"):
        read(saved("t.csv", {"text": TEXTS, "label": ["spam"] * 12, "review": review}))


def test_a_verdict_may_itself_be_the_label(saved):
    decisions = ["accept", "reject"] * 6
    assert contents(saved("t.csv", {"text": TEXTS, "decision": decisions})) == (TEXTS, decisions)


@pytest.mark.parametrize(
    "cell", ["{}", "{}.JPG", "/data/upload/1/{}.JPG", "C:\\shots\\{}.JPG", "s3://b/{}.JPG?v=1"]
)
@pytest.mark.parametrize("folder", [".", "train", "images/small"])
def test_an_id_or_another_machines_path_finds_its_image(saved, cell, folder):
    files = [saved(f"{folder}/a{number}.JPG") for number in range(12)]
    ids = [cell.format(f"a{number}") for number in range(12)]
    path = saved("labels.csv", {"id": ids, "label": LABELS, "sex": ["male", "female"] * 6})
    assert contents(path) == (files, LABELS)


def test_an_id_never_finds_another_image(saved, tmp_path):
    files = {name: [saved(f"{name}/{n}.png") for n in range(12)] for name in ("train", "test")}
    ids = {"id": range(12), "label": LABELS}
    assert read(saved("train.csv", ids)).inputs == files["train"]
    with pytest.raises(AfieldError, match=r"'test/0\.png', 'train/0\.png'.*`image_folder=`"):
        read(path := saved("labels.csv", ids))
    assert read(path, image_folder=tmp_path / "test").inputs == files["test"]
    assert not read(saved("t.csv", {"image": ["gone/1.png"]})).inputs[0].exists()
    paths = ["/old/train/1.png", "/old/test/1.png", "/old/gone/1.png"]
    found = read(saved("t.csv", {"image": paths})).inputs
    assert found == [files["train"][1], files["test"][1], Path(tmp_path, paths[2])]


def test_a_folder_of_texts_reads_as_one_of_images(saved, tmp_path):
    for name in ("train/bad/1.txt", "train/good/2.txt", "train/good/.hidden.txt", "test/bad/3.txt"):
        saved(name, f"é {Path(name).stem}\n")
    assert contents(tmp_path, split="train") == (["é 1", "é 2"], ["bad", "good"])
    with pytest.raises(AfieldError, match="the splits"):
        read(tmp_path)
    with open_source(tmp_path / "test") as source:
        assert next(source.chunks()).table.rows() == [(str(tmp_path / "test/bad/3.txt"), "é 3")]


@pytest.mark.parametrize(
    ("layout", "split"),
    [("seg_{1}/{0}", "seg_train"), ("{0}/{1}", "train"), ("north/{1}/{0}", "train")],
)
def test_split_folders_are_never_classes_or_domains(saved, tmp_path, layout, split):
    for folders in (("cat", "train"), ("dog", "train"), ("cat", "test")):
        saved(f"{layout.format(*folders)}/1.png")
    with pytest.raises(AfieldError, match="the splits"):
        read(tmp_path)
    assert read(tmp_path, split=split).labels.tolist() == ["cat", "dog"]
    assert len(read(tmp_path, split="all")) == 3


def test_a_table_among_class_folders_is_named(saved, tmp_path, caplog):
    for name in ("night_train/1.png", "toy_train/2.png", "labels.csv"):
        saved(name)
    assert read(tmp_path).labels.tolist() == ["night_train", "toy_train"]
    assert "skipped 'labels.csv'" in caplog.text


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_a_zip_reads_as_what_it_holds(tmp_path):
    path, table = tmp_path / "t.zip", "text,label\nfine,up\n"
    assert contents(zipped(path, {"a/t.csv": table, "a/README.md": "x"})) == (["fine"], ["up"])
    assert contents(zipped(path, {"t.txt": table})) == (["fine"], ["up"])
    zipped(path, {"train.csv": table, "test.csv": "text\nother\n"})
    assert contents(path, split="train") == (["fine"], ["up"])
    with pytest.raises(AfieldError, match=r"'test\.csv', 'train\.csv'.*`split=`"):
        read(path)
    zipped(path, {"s/cat/1.png": "1", "s/dog/2.png": "2", "__MACOSX/s/cat/._1.png": "x"})
    data = read(path)
    assert [image.read_text() for image in data.inputs] == ["1", "2"]
    assert (data.labels.tolist(), data.domains) == (["cat", "dog"], None)
    with open_source(path) as source:
        assert next(source.chunks()).table["path"][0] == str(path / "s/cat/1.png")
    zipped(path, {"labels.csv": "id,label\nx1,cat\n", "train/x1.png": "1"})
    assert read(path).inputs[0].read_text() == "1"


def test_a_zip_of_texts_whose_names_are_unmarked_utf8(tmp_path):
    members = {"cafXX/1.txt": "a", "thXX/2.txt": "b", "thXX/3.txt": "c", "info.json": "{}"}
    path = zipped(tmp_path / "t.zip", members)
    path.write_bytes(path.read_bytes().replace(b"XX", "é".encode()))
    assert contents(path) == (["a", "b", "c"], ["café", "thé", "thé"])


def test_a_zip_stays_within_the_limits(tmp_path, monkeypatch):
    monkeypatch.setattr("afield.io.limits.MAX_UNPACKED_BYTES", 2**20)
    with pytest.raises(AfieldError, match="unpacks to more than"):
        read(zipped(tmp_path / "t.zip", {"t.csv": "a\n" * 2**21}))
    shutil.copy(zipped(tmp_path / "t.zip", {"t.csv": "text\na\n"}), tmp_path / "inner")
    with pytest.raises(AfieldError, match="cannot be read"):
        read(zipped(tmp_path / "t.zip", {"inner.zip": (tmp_path / "inner").read_bytes()}))


@pytest.mark.parametrize("name", ["IMG_1.HEIC", "a.avif"])
def test_phone_photos_are_images(tmp_path, name):
    pillow_formats()
    Image.new("RGB", (64, 32), (200, 10, 10)).save(tmp_path / name)
    image = open_image(read(tmp_path).inputs[0])
    assert image.size == (64, 32)
    assert image.getpixel((9, 9)) == pytest.approx((200, 10, 10), abs=5)


@pytest.mark.parametrize(
    ("extra", "skipped"),
    [
        ('Start Date,Progress,Why?,Tell us more.\n"{""ImportId"":""a""}",b,c,d\n', True),
        ("When it began,Per cent,Why?,Tell us more.\n", True),
        (",,Response,Open-Ended Response\n", True),
        (",,Antwort,Bitte erläutern\n", True),
        ("n/a,unknown,up,a first answer\n", False),
        (",,up,a first answer\n", False),
    ],
)
def test_extra_header_rows_are_no_data(saved, extra, skipped):
    rows = "".join(f"2026-03-01 10:00,100,{a},{b}\n" for a, b in zip(LABELS, TEXTS, strict=True))
    data = read(saved("t.csv", f"StartDate,Progress,Q1,Q2\n{extra}{rows}"), text="Q2", label="Q1")
    assert data.inputs == ["a first answer"] * (not skipped) + TEXTS


def test_extra_header_rows_do_not_hide_an_unfamiliar_header(saved):
    rows = "".join(f"2026-03-01 10:00,100,{text}\n" for text in TEXTS)
    path = saved("t.csv", f"StartDate,Progress,Q2\nStart Date,Progress,Tell us more.\n{rows}")
    assert read(path, purpose="predict").inputs == TEXTS


def test_a_surveys_questions_and_tick_boxes(saved):
    header = "Respondent,Start Date,Tell us why?,Topics,\n,,Open-Ended Response,up,down\n"
    boxes = ["up,", "up,down", ",down"] * 4
    rows = (f"{n},2026-03-01 10:00,{TEXTS[n]},{boxes[n]}\n" for n in range(12))
    tags = [["up"], ["up", "down"], ["down"]] * 4
    assert contents(saved("t.csv", header + "".join(rows))) == (TEXTS, tags)


def test_fasttext_lines(saved):
    assert contents(saved("t.csv", "__label__up , Fine, truly\n")) == (["Fine, truly"], ["up"])
    path = saved("train.txt", "__label__up Fine, truly\n\nPoor __label__down\nNo label\n")
    assert contents(path) == (["Fine, truly", "Poor", "No label"], ["up", "down", None])
    path = saved("tags.train", "__label__a __label__b Both\n__label__b One\n")
    assert contents(path) == (["Both", "One"], [["a", "b"], ["b"]])
