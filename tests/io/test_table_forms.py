"""A table reads the same in every form that people and programs save it in."""

import csv
import gzip
import io
import json
import sys

import openpyxl
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from afield.errors import AfieldError
from afield.io.options import ReadOptions
from afield.io.output.tables import open_output
from afield.io.reading import open_source, read, read_with

TEXTS = ["The café was good, truly", 'Said "never"; left', "NA", "007", "two\nlines", "null"]
LABELS = ["pos", "neg", "NA", "pos", "neg", "NA"]
ROWS = [["text", "label"], *map(list, zip(TEXTS, LABELS, strict=True))]


def delimited(rows, delimiter=",", ending="\r\n", quoting=csv.QUOTE_MINIMAL):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, lineterminator=ending, quoting=quoting).writerows(rows)
    return out.getvalue()


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path


def contents(source, **options):
    data = read(source, **options)
    return data.inputs, None if data.labels is None else data.labels.tolist()


def copy_table(path, output):
    with open_source(path) as source, open_output(output, style=source.style) as writer:
        writer.write(next(source.chunks()).table)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


UNTIDY = {
    "title": [["Reviews"], [], ["Exported", "May"], *ROWS],
    "empty rows": [[], ROWS[0], ["", ""], *ROWS[1:3], [], [" ", ""], *ROWS[3:], []],
    "other case": [[" TEXT", "Label "], *ROWS[1:]],
    "other names": [["blurb", "mood"], *ROWS[1:]],
    "title and other names": [["Reviews"], ["blurb", "mood"], *ROWS[1:]],
    "no header": ROWS[1:],
    "title and no header": [["Reviews of May"], [], *ROWS[1:]],
    "total": [*ROWS, [], ["Total", "6"]],
    "total and no header": [*ROWS[1:], ["TOTAL:", ""]],
}


@pytest.mark.parametrize("form", UNTIDY)
@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|", "xlsx"])
def test_untidy_tables(saved, tmp_path, form, delimiter):
    if delimiter == "xlsx":
        path = workbook(tmp_path / "t.xlsx", data=UNTIDY[form])
    else:
        path = saved(delimited(UNTIDY[form], delimiter))
    assert contents(path) == (TEXTS, LABELS)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("suffix", ["csv", "json", "jsonl"])
def test_encodings(saved, encoding, suffix):
    frame = pl.DataFrame({"text": TEXTS, "label": LABELS})
    content = {"csv": frame.write_csv, "json": frame.write_json, "jsonl": frame.write_ndjson}
    assert contents(saved(content[suffix]().encode(encoding), f"t.{suffix}")) == (TEXTS, LABELS)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Výborný výrobek, děkuji, doporučuji všem"),
        ("cp1251", "Очень хороший товар, спасибо"),
        ("cp1252", "Le colis est arrivé très tôt, merci à vous"),
        ("cp1252", "The café was good"),
        ("cp1252", "it cost £5"),
        ("cp1252", "a naïve plot, but the film was good and the actors were fine"),
        ("cp1252", "il va à la gare, le film est bon et les acteurs sont bien"),
        ("cp1252", "Das ist schön"),
        ("cp1254", "Ürün çok güzel, teşekkürler, kargo hızlı"),
        ("cp932", "とても良い商品です。ありがとう"),
    ],
)
def test_windows_code_pages(saved, caplog, encoding, text):
    assert read(saved(f"text;label\n{text};a\n".encode(encoding))).inputs == [text]
    assert f"read as {encoding}" in caplog.text


def test_a_remembered_column_marks_the_header(saved):
    path = saved(b"What did you think of it?\nIt is very good.\nIt broke at once.\n")
    options = ReadOptions(remembered={"text": ["What did you think of it?"]})
    assert read_with(path, options).inputs == ["It is very good.", "It broke at once."]


def test_an_accent_far_into_the_file_decides_the_encoding(saved):
    path = saved(("text\n" + "plain words only\n" * 20_000 + "café\n").encode("cp1252"))
    assert read(path).inputs[-1] == "café"


letters = st.sampled_from("ab ,;\t|@\"'\n\\é好😀\x85\u2028=<>&_x0")
cell = st.text(letters, min_size=1, max_size=12).filter(str.strip)
tables = st.lists(st.tuples(cell, st.sampled_from(["NA", "007", "1", "été"])), min_size=1)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    rows=tables,
    delimiter=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_dialect_reads_back(tmp_path_factory, rows, delimiter, ending, quoting, encoding):
    path = tmp_path_factory.getbasetemp() / "dialect.csv"
    content = delimited([("text", "label"), *rows], delimiter, ending, quoting)
    path.write_bytes(content.encode(encoding))
    assert list(zip(*contents(path), strict=True)) == rows


@pytest.mark.parametrize("suffix", ["csv", "tsv.gz", "json", "jsonl.gz", "parquet", "xlsx"])
@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(rows=tables, size=st.integers(1, 5))
def test_any_output_reads_back(tmp_path_factory, suffix, rows, size):
    path = tmp_path_factory.getbasetemp() / f"output.{suffix}"
    if suffix == "tsv.gz":  # With a tab on each of its lines, a cell is also two rows of plain TSV.
        rows = [(text.replace("\n", "n") if "\t" in text else text, label) for text, label in rows]
    with open_output(path) as writer:
        for piece in pl.DataFrame(rows, ["text", "label"], orient="row").iter_slices(size):
            writer.write(piece)
    if suffix in ("csv", "tsv.gz"):
        rows = [("'" * text.lstrip().startswith("=") + text, label) for text, label in rows]
    with open_source(path) as source:
        for _ in range(2):
            assert pl.concat(chunk.table for chunk in source.chunks(size)).rows() == rows


@pytest.mark.parametrize(
    ("name", "content", "texts", "labels"),
    [
        ("t.txt", '"So bad\t0\nfine\t1\nhe said"\t0\n', ['"So bad', "fine", 'he said"'], "010"),
        ("t.txt", "Up, a lot .@1\nDown, a bit .@1\n", ["Up, a lot .", "Down, a bit ."], "11"),
        ("t.txt", "Well, it works\nNo, it broke\n", ["Well, it works", "No, it broke"], None),
        ("t.txt", "Great\n\nthanks @united\n\n", ["Great", None, "thanks @united"], None),
        ("t.csv", 'text\nWell, it works\n""\n"a, b"\n', ["Well, it works", None, "a, b"], None),
        ("t.csv", 'text, label\nfine, 1\n"a, b", 0\n', ["fine", "a, b"], "10"),
        ("t.csv", "sep=;\ntext;label\na, b;1\ntext;label\nc;0\n", ["a, b", "c"], "10"),
        ("t.csv", ",blurb\n0,it is good\n1,it is bad\n", ["it is good", "it is bad"], None),
        ("t.csv", "a b c,image\nd e f,image\n", ["a b c", "d e f"], ["image"] * 2),
        ("t.csv", "text,label\nTotal,1\nTotal,bad\n", ["Total"] * 2, ["1", "bad"]),
        ("t.csv", "text,label\nFine,1\nPoor,0\nTotal,1\n", ["Fine", "Poor", "Total"], "101"),
        ("t.csv", "label,text\ntotal,$4\nx,$1\ntotal,$9\n",
         ["$4", "$1", "$9"], ["total", "x", "total"]),
        ("t.csv", "text,label\na,O\nb,O.\nc,O\nd,O.\n", list("abcd"), ["O", "O."] * 2),
        ("t.csv", "It broke.,\nUp we go,1\n", ["It broke.", "Up we go"], [None, "1"]),
        ("t.json", '{"data": [{"text": "a", "label": 1.0}], "v": 2}', ["a"], "1"),
        ("t.json", '{"text": {"0": "a", "1": "b"}, "label": {"0": 1, "1": 0}}', ["a", "b"], "10"),
        ("t.json", '{"text": ["a", "b"], "label": [1, "0"]}', ["a", "b"], "10"),
        ("t.json", '{"columns": ["text", "label"], "data": [["a", 1]]}', ["a"], "1"),
        ("t.json", '["a", null, "b \\ud83d"]', ["a", None, "b ?"], None),
        ("t.json", '{"text": "a"}\n{"text": "b", "label": [1]}\n', ["a", "b"], [None, "1"]),
    ],
)  # fmt: skip
def test_awkward_files(saved, name, content, texts, labels):
    assert contents(saved(content, name)) == (texts, labels and list(labels))


def test_json_columns_pass_through_when_they_appear_late(saved):
    records = [{"text": "a", "n": 1}] * 5000 + [{"text": "b", "n": 0.5, "tags": {"x": [1]}}]
    with open_source(saved("\n".join(map(json.dumps, records)), "t.jsonl")) as source:
        table = pl.concat(chunk.table for chunk in source.chunks())
    assert table.row(-1, named=True) == records[-1]


def test_workbook_columns_keep_their_type(tmp_path):
    rows = [[], ["Report"], ["text", "n", "code", "mixed"], ["a", 1, "007", 5], ["b", 2, "1", "NA"]]
    with open_source(workbook(tmp_path / "t.xlsx", data=rows)) as source:
        assert next(source.chunks()).table.rows() == [("a", 1, "007", "5"), ("b", 2, "1", "NA")]


@pytest.mark.parametrize(
    "content",
    [
        '{"t7": {"text": "a"}, "t9": {"text": "b"}}',
        '{"text": {"t7": "a", "t9": "b"}}',
        '{"columns": ["text"], "index": ["t7", "t9"], "data": [["a"], ["b"]]}',
    ],
)
def test_json_keys_are_kept(saved, content):
    with open_source(saved(content, "t.json")) as source:
        assert next(source.chunks()).table.rows() == [("a", "t7"), ("b", "t9")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "text,n\na,1\n\ntext,n\nb,2\n"),
        ("t.jsonl", '{"text": "a", "n": 1}\n\n\n{"text": "b"}'),
    ],
)
def test_row_numbers_count_empty_lines(saved, name, content):
    with open_source(saved(content, name)) as source:
        assert next(source.chunks()).row_numbers.tolist() == [1, 4]


SHOWN = [
    (501, "00000", "00501"),
    (5011234, "00000-0000", "00501-1234"),
    (1e-10, "General", "1e-10"),
    (0.123456789012, "0.00", "0.123456789012"),
    (0.255, "0%", "25.5%"),
    (9.5 / 24, "hh:mm", "09:30"),
    (13.5 / 24, "h:mm AM/PM", "1:30 PM"),
    (184.5 / 86400, "mm:ss.0", "03:04.5"),
    (1.5, "[h]:mm", "36:00"),
    (45352, "dd/mm/yyyy", "01/03/2024"),
    (45352.5, '[$-409]d\\ mmm\\ yy "at" hh:mm:ss;@', "1 Mar 24 at 12:00:00"),
    (True, "General", "TRUE"),
    ("a\r\nb _x000D_", "General", "a\r\nb _x000D_"),
]


def test_a_workbooks_cells_come_out_as_shown_and_go_back_as_they_were(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["text", "other"])
        sheet.write_column(1, 0, ["words"] * (len(SHOWN) + 1))
        for row, (value, code, _) in enumerate(SHOWN, 1):
            sheet.write(row, 1, value, book.add_format({"num_format": code}))
        sheet.write_formula(len(SHOWN) + 1, 1, "=nope()", None, "#NAME?")
    for name, output in (("t.xlsx", "u.xlsx"), ("u.xlsx", "v.xlsx")):
        with open_source(tmp_path / name) as source:
            table = next(source.chunks()).table
        assert table["other"].to_list() == [shown for _, _, shown in SHOWN] + ["#NAME?"]
        with open_output(tmp_path / output, style=source.style) as writer:
            writer.write(table)
    cell = openpyxl.load_workbook(tmp_path / "v.xlsx").active["B2"]
    assert (cell.value, cell.number_format) == (501, "00000")


def test_dates_that_a_format_would_confuse_are_kept_whole(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["text", "a", "b"])
        sheet.write_column(0, 1, ["day", 45352, 45717], book.add_format({"num_format": "d-mmm"}))
    with open_source(tmp_path / "t.xlsx") as source:
        assert next(source.chunks()).table["day"].dt.year().to_list() == [2024, 2025]


def test_a_links_address_comes_out_beside_the_table(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([["A title"], ["text", "page", "plain"], ["a"], ["b"]]):
            sheet.write_row(row, 0, cells)
        sheet.write_url("B4", "https://example.org/?a=1&b=2#top", string="open")
        sheet.write_url("C3", "https://example.org/")
    with open_source(tmp_path / "t.xlsx") as source:
        table = next(source.chunks()).table
    assert table.columns == ["text", "page", "plain", "page_link_address"]
    assert table["page_link_address"].to_list() == [None, "https://example.org/?a=1&b=2#top"]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_repeated_column_names_come_out_as_they_were(saved, tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    copy_table(saved("text,note,note\na,1,2\n"), path)
    if suffix == "csv":
        assert path.read_text() == "text,note,note\na,1,2\n"
    else:
        assert next(openpyxl.load_workbook(path).active.values) == ("text", "note", "note")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
def test_output_has_a_byte_order_mark_unless_the_input_was_plain_utf8(saved, tmp_path, encoding):
    copy_table(saved("text\nThe café was good\n".encode(encoding)), tmp_path / "out.csv")
    mark = "" if encoding == "utf-8" else "\ufeff"
    assert (tmp_path / "out.csv").read_text("utf-8") == f"{mark}text\nThe café was good\n"


def test_a_merged_cell_belongs_to_each_of_its_rows(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.merge_range("A1:B1", "A title")
        sheet.write_row(1, 0, ["text", "domain"])
        sheet.write_column(2, 0, ["a", "b", "c", "d"])
        sheet.merge_range("B3:B5", "north")
    assert read(tmp_path / "t.xlsx").domains.tolist() == ["north"] * 3 + [None]


def test_sheets(tmp_path):
    assert read(workbook(tmp_path / "a.xlsx", notes=[["See next"]], data=ROWS)).inputs == TEXTS
    path = workbook(tmp_path / "b.xlsx", May=ROWS[:2], June=ROWS)
    assert read(path, sheet="june").inputs == read(path, sheet=2).inputs == TEXTS
    with pytest.raises(AfieldError, match=r"'May', 'June'.*`sheet=`"):
        read(path)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("write", ["write_csv", "write_ndjson", "write_parquet"])
def test_standard_input(monkeypatch, write, packed):
    data = io.BytesIO()
    getattr(pl.DataFrame({"text": TEXTS}), write)(data)
    content = gzip.compress(data.getvalue()) if packed else data.getvalue()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    with open_source("-", ReadOptions()) as source:
        assert [next(source.chunks()).dataset.inputs for _ in range(2)] == [TEXTS, TEXTS]


MISTAKES = [
    ("t.csv", "", "no rows"),
    ("t.csv", "text,label\n", "no rows"),
    ("t.csv", "text,label\nfine,1\nwell, no,0\n", "line 3: 3 cells.*quotes"),
    ("t.csv", 'text,label\n"a, b",1\n"open,0\nnext,1\n', "line 3: a quoted cell"),
    ("t.csv", "text,text\na,b\n", "2 columns called 'text'"),
    ("t.csv", "Great\nIt broke at once\n", "header or data.*`no_header=True`"),
    ("t.csv", "It was all quite good,n/a\nIt broke,0\nIt works,1\n", "header or data"),
    ("t.csv", "blurb,mood,2024\nIt broke,0,5\nIt works,1,6\n", "header or data"),
    ("t.csv", "text\n" + "a" * 1_000_001, "row 1: a text of more than 1,000,000"),
    ("t.csv", "a" * 10_000_001, "a line of more than"),
    ("t.csv", "text" + ",c" * 10_000, "more than 10,000 columns"),
    ("t.csv", bytes(range(256)) * 4, "Save it as UTF-8"),
    ("t.jsonl", '{"text": "a"}\n{"text": \n', "line 2: not valid JSON"),
    ("t.jsonl", '{"text": "a", "x": ' + "[" * 40 + "]" * 40 + "}", "more than 32 deep"),
    ("t.json", "[" * 100_000, "more than 32 deep"),
    ("t.json", '{"train": [{"text": "a"}], "test": [{"text": "b"}]}', "'train', 'test'"),
    ("t.csv.gz", gzip.compress(b"text\na\n")[:-6], "damaged gzip"),
    ("t.parquet", b"PAR1 and no more", "cannot be read as Parquet"),
    ("t.xlsx", b"PK\x03\x04 and no more", "damaged zip or workbook"),
]


@pytest.mark.parametrize(("name", "content", "message"), MISTAKES, ids=[m[2] for m in MISTAKES])
def test_mistakes_name_their_cause(saved, name, content, message):
    with pytest.raises(AfieldError, match=message):
        read(saved(content, name))


def test_bombs_are_refused(saved, tmp_path, monkeypatch):
    monkeypatch.setattr("afield.io.limits.MAX_UNPACKED_BYTES", 2**20)
    with pytest.raises(AfieldError, match="unpacks to more than"):
        read(saved(gzip.compress(b"a\n" * 2**21), "t.csv.gz"))
    with xlsxwriter.Workbook(tmp_path / "far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "text")
        sheet.write("XFD1048576", "stray")
    with pytest.raises(AfieldError, match="cells, up to row 1,048,576"):
        read(tmp_path / "far.xlsx")
