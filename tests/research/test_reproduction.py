"""The papers' specs, run on made-up stand-ins for their data."""

import shutil
import tomllib
from pathlib import Path

import polars as pl
import pytest
from PIL import Image
from samples import reviews

from afield.research.reproduction import papers

HOME = Path(papers.__file__).parent
DOMAINS = {
    "amazon": ["books", "dvd", "electronics", "kitchen"],
    "sst2": ["sst2"],
    "imdb": ["imdb"],
}


@pytest.fixture
def stand_ins(tmp_path, photos, monkeypatch):
    """Nothing is downloaded."""
    monkeypatch.setenv("AFIELD_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (tmp_path / "data" / "text").mkdir(parents=True)
    for seed, (name, domains) in enumerate(DOMAINS.items()):
        reviews(32 * len(domains), seed).with_columns(
            label=pl.col("label").replace({"good": "positive", "bad": "negative"}),
            domain=pl.Series(sorted(domains * 32)),
        ).write_parquet(tmp_path / "data" / "text" / f"{name}.parquet")
    for old, new in (("day", "photo"), ("dusk", "cartoon"), ("night", "sketch")):
        shutil.copytree(photos / old, tmp_path / "pacs" / new)


@pytest.mark.parametrize("paper", papers.PAPERS)
def test_every_published_figure_belongs_to_a_row_of_the_spec(paper):
    studies = {study.title: study for _, study in papers.chosen_studies(paper, papers.Part())}
    assert list(papers.chosen_studies(paper, papers.Part(small=True)))
    for title, rows in tomllib.loads((HOME / f"{paper}_published.toml").read_text()).items():
        study = studies[title.replace("all four cross-dataset targets", "mnli to sick, snli")]
        labels = [entry.label for entry in study.entries]
        known = [f"{a} {b}" for a in labels for b in (*study.arguments["corrections"], "none")]
        assert set(rows) <= {*known, *labels, *study.targets}, title


def test_co4s_gives_tables_beside_the_published_ones_and_pictures(stand_ins, run, tiny, tmp_path):
    command = ["reproduce", "co4s", "--small", "--encoder", tiny("roberta"), "--data", "amazon"]
    command += [
        "--method",
        "co4s",
        "--method",
        "swav",
        "--set",
        "steps=5",
        "--set",
        "swav.prototypes=4",
        "-o",
        "out",
    ]
    tables = [table for table in run("reproduce", "co4s", "--list").out.split() if table != "cost"]
    said = run(*command, *(f"--table={table}" for table in tables if table != "unfrozen")).out
    assert "ailed" not in said
    for published in ("(88.9)", "(82.5)", "(64.5)", "(0.0835)", "(0.0396)"):
        assert published in said
    assert "R_mu" in (tmp_path / "out" / "median.md").read_text("utf-8")
    with Image.open(tmp_path / "out" / "tsne-amazon-to-kitchen.png") as picture:
        assert picture.width > 2 * picture.height  # before, after, and SwAV
    assert "0 of 4 runs to do" in run(*command, "--table", "main").err
    assert "SwAV" in (tmp_path / "out" / "baselines.tex").read_text("utf-8")


def test_the_cost_table_counts_the_heads_parameters(stand_ins, run, tiny):
    command = ["reproduce", "co4s", "--small", "--encoder", tiny("roberta"), "--table", "cost"]
    line = next(x for x in run(*command, "--method", "co4s").out.splitlines() if x[:4] == "co4s")
    assert float(line.split()[1]) == pytest.approx((2 * 32 + 2) / 1e6)


def test_ddn_gives_every_table_and_picture(stand_ins, run, tiny, tmp_path):
    command = ["reproduce", "ddn", "--small", "--encoder", tiny("vit"), "--set", "steps=4"]
    said = run(*command, "--method", "erm", "--method", "ddn").out
    assert "ailed" not in said
    for expected in (
        "oracle",
        "(86.7)",
        "SWAD + DDN",
        "Memory bank",
        "batch_size=64",
        "uniformity",
    ):
        assert expected in said
    pictures = {path.name.split("-")[0] for path in (tmp_path / "reproduce-ddn").glob("*.png")}
    assert pictures == {"batch", "tsne", "weights"}


def test_data_that_is_not_there_says_where_to_get_it(stand_ins, run):
    said = run("reproduce", "ddn", "--table", "swad", "--data", "vlcs", status=2).err
    assert "Nothing could be run" in said
    assert "prepared copy at" in said


def test_an_unknown_paper_or_table_is_refused(run):
    assert "Choose from co4s, ddn" in run("reproduce", "other", status=2).err
    assert "has no table 'mian'" in run("reproduce", "ddn", "--table", "mian", status=2).err
