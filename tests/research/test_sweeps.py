"""Sweeps store every run, and do only what is missing."""

import json
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from samples import World, reviews
from tiny_encoders import build

import afield
from afield.research.evaluation.experiment import Experiment

FIXTURES = Path(__file__).parents[1] / "fixtures"
SPEC = """
data = "data.parquet"
methods = ["auto", "coral", { name = "ddn", label = "plain", contrast = "none", warm_up = 0.5 }]
corrections = ["none", "safe"]
seeds = 2

[settings]
steps = 15
adapter_width = 8
coral.penalty = [0.1, 10]
"""


@pytest.fixture
def spec(tmp_path):
    features, labels, domains = World(3, width=6).sources(40)
    table = pl.DataFrame({"features": features, "label": labels, "domain": domains})
    (tmp_path / "specs").mkdir()
    table.write_parquet(tmp_path / "specs" / "data.parquet")
    (tmp_path / "specs" / "spec.toml").write_text(SPEC)
    return tmp_path / "specs" / "spec.toml"


@pytest.fixture
def runs(monkeypatch):
    done, run = [], Experiment.run
    monkeypatch.setattr(Experiment, "run", lambda self, fit: done.append(fit) or run(self, fit))
    return done


def stored(folder):
    return sorted((folder / "afield-runs").glob("*.json"))


def test_a_grid_gives_what_evaluate_gives_and_stores_each_run_whole(spec, tmp_path):
    found = afield.sweep(spec, tmp_path / "out")
    labels = ["auto", "coral (penalty=0.1)", "plain", "coral (penalty=10)"]
    assert list(dict.fromkeys(result.label for result in found.results)) == labels
    method = afield.make_method("coral", steps=15, adapter_width=8, penalty=10)
    data = afield.read(spec.with_name("data.parquet"))
    direct = afield.evaluate(data, "lodo", [method], 2, corrections=["none", "safe"]).results
    assert [r.macro_f1 for r in found.results if r.label == labels[3]] == [
        r.macro_f1 for r in direct
    ]
    records = [json.loads(path.read_text()) for path in stored(tmp_path / "out")]
    assert len(records) == 4 * 2 * 3
    assert all({"afield", "torch", "python"} <= record["versions"].keys() for record in records)
    assert sum(record["all_settings"].get("holdout") == 0.2 for record in records) == 18
    assert len(pl.read_csv(tmp_path / "out" / "results.csv")) == len(found.results) == 48


def test_a_killed_sweep_does_only_the_rest_and_ends_as_an_unbroken_one(spec, tmp_path, run, runs):
    broken = tmp_path / "broken"
    with subprocess.Popen([sys.executable, "-m", "afield", "sweep", spec, "-o", broken]) as process:
        while len(stored(broken)) < 8 and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    stored(broken)[0].write_text('{"format_version": 1, "resu')
    kept = len(stored(broken)) - 1
    resumed = run("sweep", spec, "-o", broken).out
    assert len(runs) == 24 - kept
    assert resumed == run("sweep", spec, "-o", "whole").out
    for table in (tmp_path / "whole").glob("results.*"):
        assert table.read_bytes() == (broken / table.name).read_bytes()


def test_a_changed_spec_or_changed_data_runs_what_changed(spec, tmp_path, runs):
    spec.write_text('data = "data.parquet"\ntarget = "a"\nseeds = 2')
    afield.sweep(spec, tmp_path / "out")
    spec.write_text('Data = "data.parquet"\ntarget = "a"\nseeds = [1, 7]\nname = "again"')
    afield.sweep(spec, tmp_path / "out")
    assert [fit.seed for fit in runs] == [0, 1, 7]
    data = spec.with_name("data.parquet")
    pl.read_parquet(data).with_columns(pl.col("label").reverse()).write_parquet(data)
    afield.sweep(spec, tmp_path / "out")
    assert len(runs) == 5


def test_failed_runs_are_shown_and_only_those_that_might_work_run_again(spec, run, runs):
    spec.write_text("""
        data = "data.parquet"
        target = "a"
        [[experiment]]
        data = "missing.csv"
        [[experiment]]
        protocol = "sdg"
        methods = ["coral", { name = "erm", learning_rate = 1e30 }, "auto"]
    """)
    table = run("sweep", spec, "-o", "out").out
    for cause in ("no file", "needs 2 of them", "diverged"):
        assert cause in table
    cells = {line.split()[0]: line.split()[-1] for line in table.splitlines() if line}
    assert cells["coral"] == cells["erm"] == "failed"
    assert float(cells["auto"]) > 60
    runs.clear()
    assert run("sweep", spec, "-o", "out").out == table
    assert [fit.entry.label for fit in runs] == ["coral"] * 2


@pytest.mark.parametrize(
    "search", ["trials = 3", "choose = true\nsettings.dropout = [0, 0.3, 0.6]"]
)
def test_a_search_shows_the_trial_that_the_rule_chose(search, spec, tmp_path):
    lines = [
        'data = "data.parquet"',
        'method = "erm"',
        'target = "a"',
        "settings.steps = 9",
        search,
    ]
    spec.write_text("\n".join(lines))
    (result,) = afield.sweep(spec, tmp_path / "out").results
    tried = [json.loads(path.read_text())["results"][0] for path in stored(tmp_path / "out")]
    assert len({trial["selection_score"] for trial in tried}) > 1
    assert result.selection_score == max(trial["selection_score"] for trial in tried)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("metods = ['erm']", "Did you mean method?"),
        ("methods = ['erm', 'dnn']", "no method 'dnn'"),
        ("method = 'erm'\nsettings.step = 3", "no setting 'step'"),
        ("method = 'erm'\nsettings.steps = 1.5", "a whole number"),
        ("methods = [{ penalty = 1 }]", "its name"),
        ("seeds = 'three'", "seeds takes a whole number"),
        ("seeds = 0", "cannot be 0"),
        ("methods = []", "method takes"),
        ("protocol = 'loo'", "no protocol"),
        ("baseline = 'erm'", "none of the methods"),
        ("selection = 'best'", "no selection rule"),
        ("correction = 'meen'", "no correction"),
        ("read.colum = 'a'", "Under [read]"),
        ("[experiment]\nrows = 3", "double brackets"),
        ("[[experiment]]\n[[experiment]]", "its own name"),
        ("seeds = ", "does not read as TOML"),
        (
            f"method = 'erm'\n[settings]\nsteps = {[*range(1, 50)]}\nclip = {[*range(1, 50)]}",
            "grid",
        ),
    ],
)
def test_a_mistake_in_the_spec_is_refused_before_anything_runs(line, message, spec, run, tmp_path):
    spec.write_text(f'data = "data.parquet"\n{line}')
    assert message in run("sweep", spec, "-o", "out", status=2).err
    assert not (tmp_path / "out").exists()


def test_a_spec_means_what_it_says(spec, tmp_path, runs):
    (spec.parent / "a").mkdir()  # which is not the domain of that name
    spec.write_text("""
        data = "data.parquet"
        target = "a"
        seed = 42
        settings = { steps = 3, coral.penalty = [0.1, 1] }
        [[experiment]]
        method = "coral"
        trials = 2
        settings.coral.dropout = 0
        [[experiment]]
        name = "no coral"
    """)
    afield.sweep(spec, tmp_path / "out")
    assert {(fit.seed, fit.sources, fit.targets) for fit in runs} == {(42, ("b", "c"), ("a",))}
    tried = [
        (fit.entry.label, fit.entry.method.penalty, fit.entry.method.dropout) for fit in runs[:4]
    ]
    assert tried == [("coral (penalty=0.1)", 0.1, 0)] * 2 + [("coral (penalty=1)", 1, 0)] * 2


def test_a_changed_encoder_is_run_again(tmp_path, runs):
    reviews(30).write_csv(tmp_path / "data.csv")
    (tmp_path / "spec.toml").write_text('data = "data.csv"\ntarget = "books"\nencoder = "mine"')
    for seed in (0, 0, 1):
        build("bert", tmp_path / "mine", seed)
        afield.sweep(tmp_path / "spec.toml", tmp_path / "out")
    assert len(runs) == 2


def test_a_table_that_was_changed_is_replaced_only_by_force(spec, run, runs, tmp_path):
    spec.write_text('data = "data.parquet"\ntarget = "a"')
    run("sweep", spec, "-o", "first")
    (tmp_path / "first").rename("moved")
    run("sweep", spec, "-o", "moved")
    (table := tmp_path / "moved" / "results.md").write_text("my notes")
    spec.write_text('data = "data.parquet"\ntarget = "b"')
    assert "--force" in run("sweep", spec, "-o", "moved", status=2).err
    assert (table.read_text(), len(runs)) == ("my notes", 1)
    run("sweep", spec, "-o", "moved", "--force")
    assert "| auto |" in table.read_text()

    command = ["evaluate", spec.with_name("data.parquet"), "--target", "a", "-o", "mine.csv"]
    for _ in range(2):
        run(*command)
    (tmp_path / "mine.csv").write_text("my notes")
    assert "--force" in run(*command, status=2).err
    run(*command, "--force")
    assert len(pl.read_csv("mine.csv")) == 1


def test_a_folder_of_other_files_is_left_alone(spec, run):
    assert "holds files" in run("sweep", spec, "-o", spec.parent, status=2).err


def test_all_three_rules_come_from_one_training(spec, tmp_path, runs):
    lines = 'data = "data.parquet"\nmethod = "erm"\ntarget = "a"\ntrials = 2\nsettings.steps = 20\n'
    spec.write_text(lines + 'selection = "all"')
    found = afield.sweep(spec, tmp_path / "out")
    assert len(runs) == 2
    data = afield.read(spec.with_name("data.parquet"))
    for result in found.results:
        options = {"target": "a", "trials": 2, "steps": 20, "selection": result.selection}
        (alone,) = afield.evaluate(data, methods="erm", **options).results
        assert replace(result, run="") == alone
        assert result.predictions.collect().equals(alone.predictions.collect())
        spec.write_text(lines + f'selection = "{result.selection}"')
        assert afield.sweep(spec, tmp_path / "out").results == [result]
    assert (len(found.results), len(runs)) == (3, 2)
    for rule in ("training-domain", "oracle"):
        spec.write_text(lines + f'selection = "{rule}"')
        afield.sweep(spec, tmp_path / "other")
    assert len(runs) == 4


def test_a_rule_that_cannot_be_followed_spares_the_stored_runs(spec, tmp_path, runs):
    lines = 'data = "data.parquet"\nmethod = "erm"\nprotocol = "sdg"\nsettings.steps = 3\n'
    found = []
    for rule in ("oracle", "leave-one-domain-out", "oracle"):
        spec.write_text(lines + f'selection = "{rule}"')
        found.append(afield.sweep(spec, tmp_path / "out").results)
    assert found[0] == found[2] != found[1] == []
    assert len(runs) == 6


def test_a_run_keeps_its_predictions_its_curve_and_on_request_its_model(spec, tmp_path):
    lines = 'data = "data.parquet"\nmethod = "erm"\ntarget = "b"\nsettings.steps = 9\n'
    spec.write_text(lines)
    folder, seen = tmp_path / "out" / "afield-runs", []
    (result,) = afield.sweep(spec, tmp_path / "out", callback=seen.append).results
    curve = pl.read_parquet(folder / f"{result.run}.curve.parquet")
    assert curve["loss"].to_list() == [each["loss"] for each in seen]
    assert (len(curve), list(folder.glob("*.model"))) == (9, [])
    spec.write_text(lines + "save_models = true")
    afield.sweep(spec, tmp_path / "out")
    model = afield.load(folder / f"{result.run}.training-domain.model")
    data, rows = afield.read(spec.with_name("data.parquet")), result.predictions.collect()
    assert set(data.domains[rows["row"]]) == {"b"}
    assert list(map(str, model.predict(data.inputs[rows["row"]]))) == rows["prediction"].to_list()
    assert (rows["label"] == rows["prediction"]).mean() == result.accuracy


@pytest.mark.parametrize("name", ["sweep_1", "sweep_1_search", "sweep_2"])
def test_a_stored_sweep_opens_with_the_same_results(name, tmp_path, runs):
    folder = shutil.copytree(FIXTURES / name, tmp_path / "sweep")
    before = (folder / "results.json").read_text()
    found = afield.sweep(folder / "spec.toml", folder)
    assert not runs
    wanted = json.loads(before)["results"]
    now = json.loads(found.to_json())["results"]
    assert [{key: each[key] for key in wanted[0]} for each in now] == wanted
    kept = "results.json" if name == "sweep_2" else "backup-results.json"
    assert (folder / "afield-runs" / "tables" / kept).read_text() == before
    assert ("0.3 or earlier" in str(found)) == (name != "sweep_2")
