"""Output is whole or absent, and users' text never runs."""

import json
import os
import re
import subprocess
import sys
import zipfile
from datetime import date

import polars as pl
import pytest

from afield.errors import AfieldError
from afield.io.output.atomic import check_writable, replacing
from afield.io.output.tables import check_output, open_output, with_columns
from afield.io.reading import open_source

RUNS = ["=1+1", " =A1", "+SUM(A1)", "@SUM(1)", "-2+3+cmd|' /C calc'!A0", "@A1 + SUM(1)"]
HARMLESS = ["-1", "+44 20 7946", "@united thanks (really)", "@united my bag(s)", "- a point", "a=b"]
SUFFIXES = ["csv", "tsv.gz", "json", "jsonl", "parquet", "xlsx"]


def written(path, frame):
    with open_output(path) as writer:
        writer.write(frame)
    with open_source(path) as source:
        return next(source.chunks()).table


def test_formulas_in_csv_are_defused_and_counted(tmp_path, caplog):
    table = written(tmp_path / "t.csv", pl.DataFrame({"text": RUNS + HARMLESS, "=x": -1.5}))
    assert table["text"].to_list() == ["'" + text for text in RUNS] + HARMLESS
    assert table["'=x"][0] == "-1.5"
    assert "7 cells" in caplog.text


def test_text_in_a_workbook_is_a_string_cell(tmp_path):
    texts = [*RUNS, "{=A1}", "<r><t>x</t></r>", "https://example.org"]
    frame = pl.DataFrame({"text": texts, "n": 3, "day": date(2020, 2, 1), "ok": True})
    assert written(tmp_path / "t.xlsx", frame).equals(frame)
    with zipfile.ZipFile(tmp_path / "t.xlsx") as book:
        assert not re.search(rb"<f\b", book.read("xl/worksheets/sheet1.xml"))


def test_a_workbook_never_cuts_text(tmp_path):
    with pytest.raises(AfieldError, match="32,767 characters"):
        written(tmp_path / "t.xlsx", pl.DataFrame({"text": ["a" * 40_000]}))


def test_standard_output_has_one_header(capsys):
    with open_output(None) as writer:
        for text in ("é", "b"):
            writer.write(pl.DataFrame({"text": [text], "tags": [[1]], "raw": [b"hi"]}))
    assert capsys.readouterr().out == "text,tags,raw\né,[1],aGk=\nb,[1],aGk=\n"


def test_json_is_one_document(tmp_path):
    written(tmp_path / "t.json", pl.DataFrame({"text": ["a\nb", "c"]}))
    assert json.loads((tmp_path / "t.json").read_text()) == [{"text": "a\nb"}, {"text": "c"}]


def test_our_columns_never_replace_theirs():
    table = pl.DataFrame({"Prediction": ["a"], "afield_prediction": ["b"]})
    joined = with_columns(table, {"prediction": pl.Series(["c"]), "confidence": [0.5]})
    assert joined.columns[2:] == ["afield_afield_prediction", "confidence"]
    assert joined.row(0) == ("a", "b", "c", 0.5)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failure_leaves_the_earlier_output(tmp_path, suffix):
    path = tmp_path / f"t.{suffix}"
    path.write_text("earlier")
    with pytest.raises(KeyboardInterrupt), open_output(path) as writer:
        writer.write(pl.DataFrame({"text": ["a"]}))
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")


FULL_DISK = """
import resource, sys, numpy, polars
from afield.io.output.tables import AfieldError, open_output
resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))
for path in sys.argv[1:]:
    try:
        with open_output(path) as writer:
            for seed in range(8):
                writer.write(polars.DataFrame({"x": numpy.random.default_rng(seed).random(400)}))
    except AfieldError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
def test_a_full_disk_gets_a_message(tmp_path):
    paths = [tmp_path / f"t.{suffix}" for suffix in SUFFIXES]
    said = subprocess.check_output([sys.executable, "-c", FULL_DISK, *paths], text=True)
    assert said.count("was not written") == len(paths)
    assert not list(tmp_path.iterdir())


def test_leftovers_of_a_killed_run_go_but_those_of_a_live_one_stay(tmp_path):
    script = (
        "import os, sys; from afield.io.output.atomic import replacing\n"
        "with replacing(sys.argv[1]) as path: path.write_text('half'); os._exit(1)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "a"], check=False)
    assert len(list(tmp_path.iterdir())) == 1
    with replacing(tmp_path / "a") as first:
        first.write_text("first")
        with replacing(tmp_path / "b") as second:
            second.write_text("second")
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {"a": "first", "b": "second"}
    (tmp_path / "plain").touch()
    assert (tmp_path / "a").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_bad_outputs_are_refused_early(tmp_path):
    source = tmp_path / "in.csv"
    source.touch()
    (tmp_path / "soft.csv").symlink_to(source)
    os.link(source, tmp_path / "hard.csv")
    for name in ("in.csv", "soft.csv", "hard.csv"):
        with pytest.raises(AfieldError, match="also an input"):
            check_writable(tmp_path / name, ["-", source])
    with pytest.raises(AfieldError, match="does not exist"):
        check_writable(tmp_path / "gone/out.csv", [])
    with pytest.raises(AfieldError, match="is a folder"):
        check_writable(tmp_path, [])
    with pytest.raises(AfieldError, match=r"\.parquet"), open_output(tmp_path / "out.doc"):
        pass


def test_remedies_name_the_callers_option(tmp_path):
    for name in ("out.doc", "gone/out.csv"):
        with pytest.raises(AfieldError, match="--to-label"):
            check_output(tmp_path / name, option="--to-label")
        with (
            pytest.raises(AfieldError, match="--to-label"),
            open_output(tmp_path / name, option="--to-label"),
        ):
            pass


@pytest.mark.skipif(sys.platform == "win32", reason="needs file modes")
def test_a_private_output_stays_private(tmp_path):
    (path := tmp_path / "t.csv").touch(0o600)
    written(path, pl.DataFrame({"text": ["a"]}))
    assert path.stat().st_mode & 0o777 == 0o600
