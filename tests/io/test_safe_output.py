"""Output is whole or absent, and users' text never runs."""

import contextlib
import io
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
from afield.io.atomic import check_writable, replacing
from afield.io.output.tables import check_output, open_output, with_columns
from afield.io.reading import open_source

RUNS = ["=1+1", " =A1", "+SUM(A1)", "@SUM(1)", "-2+3+cmd|' /C calc'!A0", "@A1 + SUM(1)"]
RUNS += ["+1+1", "-A1*2", "-A1", "+(1)", "+Sheet2!B3"]
HARMLESS = [
    "--encoder intfloat/e5-small-v2 --readout 6,8:mean",
    "-1e-10",
    "+",
    "--",
    "-ve",
    "-1",
    "+44 20 7946",
    "@united thanks (really)",
    "@united my bag(s)",
    "- a point",
    "a=b",
]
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
    assert "12 cells" in caplog.text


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
    with open_output(None) as writer, contextlib.redirect_stdout(sys.stderr):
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
    with pytest.raises(KeyboardInterrupt), open_output(path, force=True) as writer:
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
        "import os, sys; from afield.io.atomic import replacing\n"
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


ROW = pl.DataFrame({"text": ["a"]})


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_only_an_empty_file_or_our_own_last_output_is_replaced(tmp_path, suffix):
    (path := tmp_path / f"t.{suffix}").touch()
    written(path, ROW)
    first = path.read_bytes()
    written(path, pl.DataFrame({"text": ["b"]}))
    (copy := tmp_path / f"copy.{suffix}").write_bytes(path.read_bytes())
    with pytest.raises(AfieldError, match="`force=True`"):
        check_output(copy)
    for content in (path.read_bytes() + b"\n", first):
        path.write_bytes(content)
        with pytest.raises(AfieldError, match="`force=True`"):
            written(path, ROW)
        assert path.read_bytes() == content
    with open_output(path, force=True) as writer:
        writer.write(ROW)
    check_output(path)


def test_an_edit_during_the_run_is_kept_and_so_is_the_output(tmp_path):
    written(path := tmp_path / "t.csv", ROW)
    with pytest.raises(AfieldError, match=r"kept as .*new-1-t\.csv"), open_output(path) as writer:
        writer.write(ROW)
        path.write_text("my labels")
    assert (path.read_text(), (tmp_path / "new-1-t.csv").read_text()) == ("my labels", "text\na\n")


def test_without_a_record_a_file_is_written_but_not_replaced(tmp_path, monkeypatch):
    with open_output(tmp_path / "mine.csv", record=False) as writer:
        writer.write(ROW)
    with pytest.raises(AfieldError, match="no record"):
        check_output(tmp_path / "mine.csv")
    monkeypatch.setenv("AFIELD_CACHE", str(tmp_path / "mine.csv" / "no folder"))
    assert written(tmp_path / "t.csv", ROW).equals(ROW)
    with pytest.raises(AfieldError, match="no record"):
        check_output(tmp_path / "t.csv")


def test_a_file_that_is_open_in_excel_is_refused_early(tmp_path, monkeypatch):
    written(path := tmp_path / "t.xlsx", ROW)
    (tmp_path / "~$t.xlsx").touch()
    with pytest.raises(AfieldError, match="open in a spreadsheet"):
        check_output(path)

    def locked_by_windows(*arguments):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr("pathlib.Path.open", locked_by_windows)
    with pytest.raises(AfieldError, match="Close any program"):
        check_output(path, force=True)


@pytest.mark.parametrize(
    ("encoding", "start"),
    [("utf-8", "text"), ("utf-8-sig", "\ufefftext"), ("utf-16", "\ufefftext")],
)
def test_a_byte_order_mark_is_passed_on(tmp_path, encoding, start):
    (tmp_path / "in.csv").write_text("text\né\nb\n", encoding)
    with (
        open_source(tmp_path / "in.csv") as source,
        open_output(tmp_path / "out.csv", style=source.style) as writer,
    ):
        for chunk in source.chunks(1):
            writer.write(chunk.table)
    assert (tmp_path / "out.csv").read_text("utf-8") == f"{start}\né\nb\n"


def test_a_short_write_to_standard_output_is_continued_or_fails(monkeypatch):
    class Cramped(io.RawIOBase):
        taken = b""

        def writable(self):
            return True

        def write(self, data):
            if len(self.taken) > 20:
                raise OSError(27, "File too large")
            self.taken += bytes(data[:3])
            return len(data[:3])

    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(raw := Cramped()))
    with open_output(None) as writer:
        writer.write(ROW)
        assert raw.taken == b"text\na\n"
        with pytest.raises(OSError, match="too large"):
            writer.write(pl.DataFrame({"text": ["a" * 50]}))


@pytest.mark.skipif(sys.platform == "win32", reason="needs file modes")
def test_a_private_output_stays_private(tmp_path):
    (path := tmp_path / "t.csv").touch(0o600)
    written(path, pl.DataFrame({"text": ["a"]}))
    assert path.stat().st_mode & 0o777 == 0o600
