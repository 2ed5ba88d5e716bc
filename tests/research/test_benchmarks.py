"""Sets that load by name from AFIELD_DATA."""

import io
import os
import socket
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from PIL import Image, ImageFile

from afield.errors import AfieldError
from afield.io.images import BrokenImage, open_image
from afield.io.options import ReadOptions
from afield.io.reading import read
from afield.research.datasets import is_benchmark, locations

SHARED = os.environ.get("AFIELD_DATA")


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch, empty_cache):
    """An empty AFIELD_DATA, and no way to the network."""
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_: pytest.fail(f"asked for {host}"))
    monkeypatch.setenv("AFIELD_DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data/text").mkdir(parents=True)
    return tmp_path / "data"


def table(data, name, rows=4, **columns):
    texts = [f"some words, number {n}" for n in range(rows)]
    frame = pl.DataFrame({"text": texts, "label": ["no", "yes"] * (rows // 2), **columns})
    frame.write_parquet(data / f"text/{name}.parquet")


def jpeg(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    out = io.BytesIO()
    Image.merge("RGB", [Image.effect_noise((64, 64), 50)] * 3).save(out, "JPEG")
    path.write_bytes(out.getvalue())
    return out.getvalue()


def test_the_twelve_are_known_in_any_spelling():
    names = (
        "Amazon SST-2 IMDB MNLI SNLI SICK PHEME pacs vlcs Office-Home terra_incognita domain_net"
    )
    for name in names.split():
        assert is_benchmark(name)
    assert not any(map(is_benchmark, ["", "./pacs", "pacs.csv", "books", "text"]))


def test_domainbeds_folder_names_are_found(data):
    jpeg(data / "images/office_home/Art/Mug/1.jpg")
    assert read("OFFICE-HOME").domains.tolist() == ["Art"]


def test_any_set_in_the_folder_loads(data):
    table(data, "my_tickets")
    jpeg(data / "images/Birds/north/gull/1.jpg")
    assert is_benchmark("My-Tickets")
    tickets = read("My-Tickets")
    assert (len(tickets), tickets.note) == (4, None)
    assert read("birds").labels.tolist() == ["gull"]


def test_a_file_of_that_name_wins(data):
    table(data, "imdb")
    Path("imdb").write_text("text,label\nmy own words,yes\n")
    assert read("imdb").inputs == ["my own words"]


def test_a_model_is_no_data(data):
    table(data, "imdb")
    for folder in map(Path, ("imdb", "mine")):
        folder.mkdir()
        (folder / "model.json").touch()
        (folder / "weights.safetensors").touch()
    assert len(read("imdb")) == 4
    with pytest.raises(AfieldError, match="mine is a model, not data"):
        read("mine")


def test_an_image_folder_is_not_a_text_benchmark(data):
    jpeg(data / "images/amazon/mug/1.jpg")
    assert locations.local_copy("amazon") is None


def test_a_slip_gets_the_close_name_and_a_path_is_no_name(data):
    table(data, "imdb")
    with pytest.raises(AfieldError, match="did you mean the benchmark 'OfficeHome'"):
        read("ofice_home")
    for missing in ("reviews.csv", "./imdb", Path("imdb")):
        with pytest.raises(AfieldError, match="There is no file or folder"):
            read(missing)


def test_mnli_means_its_training_rows(data):
    table(data, "mnli", 6, split=["train"] * 4 + ["dev"] * 2)
    for train in (read("mnli"), read("mnli", split="Train")):
        assert (len(train), train.note) == (4, "mnli: a subset, 4 of 12,988 rows")
    dev = read("mnli", split="dev")
    assert (len(dev), dev.note) == (2, None)
    assert len(read(data / "text/mnli.parquet", split="all")) == 6
    table(data, "mnli", 6)
    assert len(read("mnli")) == 6


def test_another_size_is_noted_and_logged_once(data, caplog):
    table(data, "imdb")
    assert read("imdb").note == "imdb: a subset, 4 of 25,000 rows"
    assert caplog.messages == ["imdb: a subset, 4 of 25,000 rows"]
    table(data, "sst2", 1822)
    assert read(["sst2", "imdb"]).note == (
        "sst2: 1,822 rows, where the published set has 1,821; imdb: a subset, 4 of 25,000 rows"
    )


def test_the_note_on_images_counts_every_domain(data):
    jpeg(data / "images/PACS/photo/dog/1.jpg")
    jpeg(data / "images/PACS/sketch/dog/1.jpg")
    photos = read("pacs", split="photo")
    assert (len(photos), photos.note) == (1, "PACS: a subset, 2 of 9,991 rows")


def test_a_damaged_or_empty_copy_is_refused(data):
    (data / "text/sick.parquet").write_text("nonsense")
    with pytest.raises(AfieldError, match=r"sick\.parquet cannot be read as Parquet"):
        read("sick")
    table(data, "sst2", 0)
    with pytest.raises(AfieldError, match="has no rows"):
        read("sst2")


def test_the_cut_off_jpeg_of_vlcs_is_read(data):
    folder = data / "images/VLCS/LabelMe/car"
    whole = jpeg(folder / "1.jpg")
    (folder / "2.jpg").write_bytes(whole[:-700])
    (folder / "3.jpg").write_bytes(whole + b"trailer")
    (folder / "4.jpg").write_bytes(whole[:30])
    sound, cut, trailing, hopeless = map(Path, read("vlcs").inputs)
    assert [sound, trailing, hopeless] == [folder / f"{n}.jpg" for n in (1, 3, 4)]
    top = (0, 0, 64, 8)
    assert open_image(cut).crop(top).tobytes() == open_image(sound).crop(top).tobytes()
    assert not ImageFile.LOAD_TRUNCATED_IMAGES
    with pytest.raises(BrokenImage):  # The user's file is as it was.
        open_image(folder / "2.jpg")


def test_ordinary_files_do_not_load_the_benchmarks(data):
    table(data, "own")
    code = "import sys, afield; afield.read('data/text/own.parquet'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60).split()
    assert "afield.io.reading" in loaded
    assert "afield.research.datasets" not in loaded


@pytest.mark.parametrize("name", ["amazon", "sst2", "mnli", "snli", "sick", "pheme", "pacs"])
def test_the_table_agrees_with_real_copies(name, monkeypatch):
    monkeypatch.setenv("AFIELD_DATA", SHARED or "")
    if (path := locations.local_copy(name)) is None:
        pytest.skip(f"AFIELD_DATA holds no {name}")
    locations.find_benchmark(name).check(
        locations.metadata(locations.stored_table(path, ReadOptions()))
    )
    assert read(name).note is None
