"""The loop of the command line: a table of labels, a goal, and the rows that need a person."""

import re

import numpy as np
import polars as pl
import pytest
from samples import World, reviews

import afield

NAMES = np.array(["ant", "bee", "cow", "dog"])


@pytest.fixture
def rows(run):
    """A model of three classes, and two new domains in which a fourth occurs too."""
    world = World(4, separation=4.5)
    features, labels, domains = world.sources(400)
    known = labels < 3
    afield.Classifier().fit(features[known], NAMES[labels[known]], domains[known]).save("model")
    parts = [world.draw(1500, [0.5, 0.25, 0.15, 0.1], world.far(side) / 3) for side in (1, -1)]
    features, labels = map(np.concatenate, zip(*parts, strict=True))
    table = pl.DataFrame(
        {"features": features, "domain": np.repeat(["x", "y"], 1500), "truth": NAMES[labels]}
    )
    table.drop("truth").write_parquet("new.parquet")
    return table


def save_labels(table, name):
    table.select("features", label="truth").write_parquet(name)


def predicted(run, *options):
    said = run("predict", "model", "new.parquet", "-o", "out.parquet", *options).out
    return pl.read_parquet("out.parquet"), said


def test_labelled_rows_get_their_labels_in_any_order_and_a_later_table_wins(run, rows):
    first = rows.filter(pl.col("truth") != "dog").sample(30, seed=0)
    later = first.head(3).with_columns(truth=pl.lit("cow"))
    save_labels(first, "one.parquet")
    save_labels(later, "two.parquet")
    rows.drop("truth").reverse().write_parquet("new.parquet")
    out, said = predicted(run, "--labels", "one.parquet", "--labels", "two.parquet")
    found = pl.concat([later, first.tail(27)]).join(out, on="features")
    assert len(found) == 30
    assert (found["prediction"] == found["truth"]).all()
    assert (found["confidence"] == 1).all()
    assert sum(map(int, re.findall(r"Learnt from (\d+)", said))) == 30


def test_a_class_that_is_labelled_in_one_domain_is_found_in_all(run, rows):
    save_labels(rows.filter(domain="x", truth="dog").head(8), "mine.parquet")
    out, _ = predicted(run, "--labels", "mine.parquet", "--probabilities")
    assert "probability_dog" in out.columns
    for domain in "xy":
        dogs = (rows["truth"] == "dog") & (rows["domain"] == domain)
        assert (out.filter(dogs)["prediction"] == "dog").mean() > 0.5


def test_many_new_classes_of_one_domain_do_not_stop_another(run, rows):
    names = ["ant", "dog", "eel", "fox"]
    save_labels(rows.head(4).with_columns(truth=pl.Series(names)), "mine.parquet")
    assert predicted(run, "--labels", "mine.parquet")[0]["prediction"][:4].to_list() == names


def test_a_row_that_fits_no_class_stays_with_a_person(run, rows):
    save_labels(
        rows.head(2).with_columns(truth=pl.Series(["None of these", "bee"])), "mine.parquet"
    )
    out, _ = predicted(run, "--labels", "mine.parquet", "--min-accuracy", 0.9)
    assert out.select("unknown", "confidence", "review").head(2).rows() == [
        (1, 0, True),
        (0, 1, False),
    ]


def test_checks_make_a_promise_that_python_makes_too(run, rows):
    rows = rows.filter(domain="x")
    rows.drop("truth").write_parquet("new.parquet")
    assert "an estimate, not a promise" in predicted(run, "--min-accuracy", 0.93)[1]
    model, features = afield.load("model"), rows["features"].to_numpy()
    checks = model.suggest(features, 300, purpose="check")
    truth = rows["truth"].replace("dog", afield.NO_CLASS)
    save_labels(rows.with_columns(truth=truth)[checks], "checks.parquet")
    out, said = predicted(run, "--labels", "checks.parquet", "--min-accuracy", 0.93)
    assert "By 300 checks" in said and "promise, at 90%" in said and "Learnt" not in said
    others = ~np.isin(np.arange(len(rows)), checks)
    accepted = others & ~out["review"].to_numpy()
    assert accepted.mean() > 0.3
    assert (out["prediction"] == rows["truth"]).filter(accepted).mean() >= 0.93
    found = afield.diagnose(model, features, np.where(others, None, truth.to_numpy()))
    wanted = found.model.predict_details(features).confidence >= found.threshold(0.93).value
    np.testing.assert_array_equal(accepted[others], wanted[others])


def test_labelled_rows_are_left_out_of_the_score(run, rows):
    known = rows.filter(pl.col("truth") != "dog").rename({"truth": "label"})
    known.write_parquet("new.parquet")
    known.tail(40).write_parquet("mine.parquet")
    assert f"On {len(known) - 40:,} labelled rows" in predicted(run, "--labels", "mine.parquet")[1]


def test_a_second_round_of_adapt_keeps_the_first(run, rows):
    rows = rows.filter(pl.col("truth") != "dog", domain="x")
    rows.drop("truth").write_parquet("new.parquet")
    save_labels(rows.head(10), "one.parquet")
    save_labels(rows.tail(5), "two.parquet")
    run("adapt", "model", "new.parquet", "--labels", "one.parquet", "-o", "a")
    said = run("adapt", "a", "new.parquet", "--labels", "two.parquet", "-o", "b").out
    assert "Learnt from 15 labelled rows" in said


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--min-accuracy 95", "0.95"),
        ("--labels missing.csv", "no file"),
        ("--labels new.parquet", "has a label"),
        ("--labels mine.parquet -o mine.parquet --force", "also an input"),
    ],
)
def test_a_mistake_is_refused(options, message, run, rows):
    save_labels(rows.head(2), "mine.parquet")
    assert message in run("predict", "model", "new.parquet", *options.split(), status=2).err


def test_a_label_finds_its_text_after_an_editor_has_changed_it(run, text_model):
    text_model.save("model")
    pl.DataFrame({"text": ["it's a great caf\u00e9", "@fine  plot"]}).write_csv("new.csv")
    edited = ["it\u2019s a great cafe\u0301", "'@fine plot "]
    pl.DataFrame({"text": edited, "label": "bad"}).write_csv("mine.csv")
    run("predict", "model", "new.csv", "--labels", "mine.csv", "-o", "out.csv")
    assert pl.read_csv("out.csv")["prediction", "confidence"].rows() == [("bad", 1)] * 2


def tagged(rows, seed):
    table = reviews(rows, seed)
    return table.select(
        "text",
        label=pl.concat_list("label", pl.col("domain").replace("tools", None)).list.drop_nulls(),
    )


@pytest.mark.parametrize("form", ["lists", "joined", "indicators"])
def test_several_labels_come_back_in_the_form_that_was_given(form, run, tiny):
    source, new, options = tagged(300, 0), tagged(60, 1), []
    tags = ["good", "bad", "books", "films"]
    if form == "joined":
        source = source.with_columns(pl.col("label").list.join(";"))
    elif form == "indicators":
        marks = (pl.col("label").list.contains(tag).cast(int).alias(tag) for tag in tags)
        source, options = source.select("text", *marks), [f"--label={tag}" for tag in tags]
    source.write_parquet("train.parquet")
    new.select("text").write_parquet("new.parquet")
    run("fit", "train.parquet", "-o", "model", "--encoder", tiny("bert"), *options)
    out, _ = predicted(run, "--min-accuracy", 0.8)
    if form == "indicators":
        rows = out.select(f"prediction_{tag}" for tag in tags).rows()
        found = [np.array(tags)[np.array(row) == 1] for row in rows]
    else:
        found = (
            out["prediction"].str.split(";") if form == "joined" else out["prediction"]
        ).to_list()
    assert (
        np.mean([set(a) == set(b) for a, b in zip(found, new["label"].to_list(), strict=True)])
        > 0.7
    )
