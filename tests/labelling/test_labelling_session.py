"""What the page's answers do, with no browser."""

import os
import shutil
import time
from pathlib import Path

import polars as pl
import pytest
from samples import reviews

import afield
from afield.deploy.batch.prediction import PredictSettings
from afield.io.options import ReadOptions
from afield.labelling.project import Project
from afield.labelling.rounds import DomainRounds


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = reviews(60, seed=3)
    table.drop("label").write_csv("new.csv")
    return table


def opened(model, data="new.csv", balance=None, **reading):
    settings = PredictSettings(min_accuracy=0.9, balance=balance)
    return Project(model, [data], ReadOptions(**reading), ["mine.csv"], settings).open_session()


def next_row(session):
    return session.state(None, None)["cards"][0]["id"]


def test_undo_takes_back_only_its_own_answer(text_model, table):
    session = opened(text_model)
    row = next_row(session)
    session.answer(row, None)
    session = opened(text_model)
    session.undo(row, None)
    session.undo(row, ["good"])
    assert not Path("mine.csv").exists()

    session.answer(row, ["bad"])
    session.undo(row, None)
    session.undo(row, ["good"])
    assert pl.read_csv("mine.csv")["label"].to_list() == ["bad"]
    session.undo(row, ["bad"])
    assert pl.read_csv("mine.csv")["label"].to_list() == [None]


def test_a_lone_domain_is_named_in_the_tables(run, text_model, table):
    session = opened(text_model, where={"domain": "films"})
    session.answer(next_row(session), ["good"])
    text_model.save("model")
    run("report", "model", "new.csv", "--where", "domain=films", "--to-label", "rows.csv")
    for name in ("mine.csv", "rows.csv"):
        assert set(pl.read_csv(name)["domain"]) == {"films"}


def test_a_balance_may_name_a_class_that_the_table_adds(run, text_model, table):
    table[:3].with_columns(label=pl.Series(["good", "bad", "odd"])).write_csv("mine.csv")
    state = opened(text_model, balance={"odd": 0.2}).state(None, None)
    assert state["problem"] is None
    for domain in state["domains"]:
        shares = {share["name"]: share["expected"] for share in domain["shares"]}
        assert shares["odd"] == pytest.approx(0.2, abs=0.05)
    with pytest.raises(afield.AfieldError, match="no class 'od'"):
        opened(text_model, balance={"od": 0.2})
    text_model.save("model")
    run("report", "model", "new.csv", "--labels", "mine.csv", "--balance", "odd=0.2")


def test_a_domain_that_cannot_learn_stops_no_other(text_model, table, monkeypatch):
    learn = DomainRounds.learn

    def failing(domain, labels, *others):
        if domain.name == "books" and labels:
            raise afield.AfieldError("No luck.")
        learn(domain, labels, *others)

    monkeypatch.setattr(DomainRounds, "learn", failing)
    table[:3].write_csv("mine.csv")
    state = opened(text_model).state("books", None)
    assert "in books. No luck." in state["problem"] and state["cards"][0]["domain"] == "books"
    assert [domain["taught"] + domain["checks"] for domain in state["domains"]] == [0, 1, 1]


def test_labels_for_the_images_of_a_zip_last(run, tiny, photos, empty_cache):
    run("fit", photos, "--encoder", tiny("vit"), "-o", "model")
    for name in ("day", "night"):
        shutil.make_archive(name, "zip", photos / name)
    session = opened(afield.load("model"), "day.zip")
    session.answer(next_row(session), ["odd"])
    labelled = Path(pl.read_csv("mine.csv")["image"][0]).absolute()
    assert labelled in afield.read("day.zip").inputs

    unlabelled = afield.read("night.zip").inputs[0]
    for folder in (empty_cache / "unpacked").iterdir():
        os.utime(folder, (time.time() - 15 * 24 * 3600,) * 2)
    afield.read(shutil.make_archive("all", "zip", photos))
    assert labelled.is_file() and not unlabelled.exists()
    run("predict", "model", "day.zip", "--labels", "mine.csv", "-o", "out.csv")
    assert pl.read_csv("out.csv").filter(prediction="odd", confidence=1).height
