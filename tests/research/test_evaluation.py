"""Protocols and scores."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import World, reviews
from sklearn.metrics import accuracy_score, f1_score

import afield
from afield import Dataset, make_method
from afield.methods.registry import METHODS, find_method
from afield.methods.settings import one_of, setting
from afield.research.evaluation.experiment import Experiment
from afield.research.evaluation.selection import Entry, sample_settings
from afield.research.evaluation.splits import in_and_out
from afield.scoring import ScoreCounts


@pytest.fixture
def source():
    features, labels = World(3).draw(400)
    return Dataset(features, labels, np.array(list("abcd") * 100))


@pytest.mark.parametrize(
    ("protocol", "runs", "size"), [("lodo", 4, 3), ("sdg", 12, 1), ("pdg", 12, 2)]
)
def test_each_protocol_keeps_its_target_out(protocol, runs, size, source):
    results = afield.evaluate(source, protocol).results
    assert len({(*result.sources, result.target) for result in results}) == len(results) == runs
    assert all(len(r.sources) == size and r.target not in r.sources for r in results)


def test_scores_are_those_of_a_model_that_never_saw_the_targets_labels(source):
    target = source.domains == "d"
    model = afield.Classifier().fit(
        source.inputs[~target], source.labels[~target], source.domains[~target]
    )
    found = model.adapt(source.inputs[target]).predict(source.inputs[target])
    for labels in (source.labels[target], np.roll(source.labels[target], 1)):
        source.labels[target] = labels
        (result,) = afield.evaluate(source, target="D").results
        assert result.macro_f1 == pytest.approx(f1_score(labels, found, average="macro"))
        assert result.accuracy == pytest.approx(accuracy_score(labels, found))


def test_labels_match_across_data_sets_by_their_text(source):
    features, labels = World(3, seed=1).draw(200)
    (result,) = afield.evaluate(
        source, "cross", target=Dataset(features, labels.astype(str))
    ).results
    assert result.accuracy > 0.7
    with pytest.raises(afield.AfieldError, match="no class '3'"):
        afield.evaluate(source, "cross", target=Dataset(features, labels + 1))


QUICK = {"steps": 12, "adapter_width": 8, "learning_rate": 0.02}


@pytest.mark.parametrize("protocol", ["lodo", "sdg", "pdg", "domainbed"])
@pytest.mark.parametrize("selection", ["training-domain", "leave-one-domain-out"])
def test_scrambling_the_targets_labels_changes_no_prediction(
    protocol, selection, source, monkeypatch
):
    predictions, add = [], ScoreCounts.add
    monkeypatch.setattr(
        ScoreCounts, "add", lambda *a: predictions.append(a[2].probabilities) or add(*a)
    )
    methods = ["auto"]
    if (protocol, selection) != ("sdg", "leave-one-domain-out"):
        methods += [make_method("ddn", **QUICK, warm_up=0.5), make_method("arm", **QUICK)]

    def evaluated():
        predictions.clear()
        options = {"corrections": ["none", "mean", "safe"], "selection": selection, "trials": 2}
        results = afield.evaluate(source, protocol, methods, target="d", **options).results
        return np.vstack(predictions), [r.trial for r in results], [r.accuracy for r in results]

    before = evaluated()
    target = source.domains == "d"
    source.labels[target] = np.random.default_rng(0).permutation(source.labels[target])
    after = evaluated()
    np.testing.assert_array_equal(after[0], before[0])
    assert after[1] == before[1]
    assert np.mean(after[2]) < 0.45 < np.mean(before[2])


@dataclass(frozen=True, kw_only=True)
class Turned(afield.Objective):
    """In some trials, it learns every class as the next one."""

    turn: int = setting(0, search=one_of(0, 1))

    def loss(self, model, batch):
        return batch.risk(model(batch.inputs).roll(-self.turn, dims=1))


@pytest.mark.parametrize(
    ("selection", "turn"), [("training-domain", 0), ("leave-one-domain-out", 0), ("oracle", 1)]
)
def test_each_rule_picks_by_its_own_rows_and_is_named(selection, turn, source):
    target = source.domains == "d"
    source.labels[target] = (source.labels[target] + 1) % 3
    found = afield.evaluate(
        source, "domainbed", [Turned(**QUICK)], target="d", selection=selection, trials=6
    )
    (result,) = found.results
    assert result.settings.get("turn", 0) == turn
    assert (result.accuracy > 0.6) == turn
    assert (result.accuracy * 80).is_integer()  # four fifths of the target
    for text in (
        str(found),
        found.to_markdown(),
        found.to_latex(),
        found.to_csv(),
        found.to_json(),
    ):
        assert selection in text
    assert ("optimistic" in str(found)) == turn


def test_random_search_draws_alike_for_all_methods_and_leaves_given_settings():
    coral, irm = (
        sample_settings(make_method(n, dropout=0.2), 3, 0, tuned=False) for n in ("coral", "irm")
    )
    assert coral.learning_rate == irm.learning_rate != make_method("erm").learning_rate
    assert coral.dropout == 0.2
    assert 0.1 <= coral.penalty <= 10
    assert sample_settings(make_method("coral"), 3, 1, tuned=False).penalty != coral.penalty
    for trial, name in enumerate(set(METHODS) - {"auto"}, 1):
        tuned = sample_settings(make_method(name), trial, 0, tuned=True)
        assert 1e-5 <= tuned.encoder_rate == tuned.learning_rate <= 10**-3.5


def test_the_spread_is_over_seeds_and_absent_with_one(source):
    methods = [make_method("erm", **QUICK), make_method("erm", **QUICK, dropout=0.5)]
    assert "+-" not in str(afield.evaluate(source, methods=methods, target="a"))
    for protocol, metric, spread in (
        ("lodo", "macro_f1", lambda means: means.std(ddof=1)),
        ("domainbed", "accuracy", lambda means: means.std() / 3**0.5),
    ):
        found = afield.evaluate(source, protocol, methods, 3)
        rows = [r for r in found.results if r.label == "erm (dropout=0.5)"]
        means = np.reshape([100 * getattr(r, metric) for r in rows], (3, 4)).mean(axis=1)
        line = next(line for line in found.to_markdown().splitlines() if "dropout" in line)
        assert line.endswith(f"| {means.mean():.1f} ± {spread(means):.1f} |")


def test_latex_is_set_for_a_paper(source):
    methods = {"Ours": "auto", "groupdro": make_method("groupdro", learning_rate=1e-9)}
    options = {"corrections": "none", "metric": "accuracy", "name": "toys", "steps": 2}
    found = afield.evaluate(source, methods=methods, target="a", **options)
    best, other = (f"{100 * result.accuracy:.1f}" for result in found.results)
    for line in (
        r"Method & a \\",
        rf"Ours & \textbf{{{best}}} \\",
        rf"GroupDRO & {other} \\",
        r"\caption{Accuracy in percent. Data: toys.",
    ):
        assert line in found.to_latex()
    with pytest.raises(afield.AfieldError, match="The metric is one of"):
        afield.evaluate(source, metric="auc")


def test_a_method_that_diverges_is_shown_as_failed_beside_the_others(source):
    found = afield.evaluate(source, methods=["auto", make_method("erm", learning_rate=1e30)])
    assert {result.method for result in found.results} == {"auto"}
    assert re.search(r"erm +\(mean\) +failed +failed", str(found))
    assert "diverged" in str(found)


def test_copies_of_source_rows_are_counted(tiny):
    table = reviews(60).unique("text", maintain_order=True)
    copies = table.filter(domain="books").head(4)
    copies = copies.with_columns(pl.col("text").str.to_uppercase() + " ", domain=pl.lit("films"))
    found = afield.evaluate(afield.read(pl.concat([table, copies])), encoder=tiny("bert"))
    assert {r.target: r.overlap for r in found.results} == {"books": 4, "films": 4, "tools": 0}
    assert "4 of books, 4 of films" in str(found)


def test_every_format_keeps_a_users_names_as_text(run, source, tmp_path):
    names = np.array(["=SUM(A1)", "a|b <i>", r"50% \x_y", "d"])[np.arange(400) % 4]
    table = {"features": source.inputs, "label": source.labels, "domain": names}
    pl.DataFrame(table).write_parquet("data.parquet")
    for suffix in ("csv", "md", "tex", "json"):
        assert "(mean)" in run("evaluate", "data.parquet", "-o", f"out.{suffix}").out
    assert sorted(pl.read_csv("out.csv")["target"]) == sorted(["'=SUM(A1)", *names[1:4]])
    assert r"| a\|b \<i\> |" in (tmp_path / "out.md").read_text("utf-8")
    latex = run("evaluate", "data.parquet", "--format", "latex").out
    assert r"50\% \textbackslash{}x\_y &" in latex
    assert latex == (tmp_path / "out.tex").read_text("utf-8")
    assert "no format '.doc'" in run("evaluate", "data.parquet", "-o", "a.doc", status=2).err


def test_domainbed_has_its_own_holdout_checkpoints_and_ranges(source):
    def planned(name, trials=30, protocol="domainbed", **settings):
        entry = Entry(make_method(name, **settings), {"tune": "all"})
        fits = Experiment(source, "a", protocol=protocol).plan([entry], [0], trials)
        return [fit.method for fit in fits]

    (irm,) = planned("irm", 1)
    assert (irm.penalty, irm.warm_up, irm.max_holdout, irm.keep_warm_up) == (100, 0.1, None, True)
    assert 5000 < max(each.warm_up_steps(5000) for each in planned("vrex", 100)) < 10_000
    assert {each.batch_size for each in planned("arm")} == {8}
    assert {each.batch_size for each in planned("arm", batch_size=4)} == {4}
    assert [each.meta_test_domains for each in planned("mldg", 1)] == [2]
    trials = planned("cdann")[1:]
    assert {each.critic_depth for each in trials} == {3, 4, 5}
    assert {each.beta1 for each in trials} == {0, 0.5}
    assert all(1e-5 <= each.critic_rate != each.learning_rate <= 10**-3.5 for each in trials)
    assert {each.critic_depth for each in planned("cdann", protocol="lodo")} == {3}


def test_a_domainbed_table_says_what_differs_and_selects_from_the_warm_up(source):
    checked = []
    found = afield.evaluate(
        source, "domainbed", ["irm"], target="a", callback=checked.append, **QUICK, warm_up=0.9
    )
    assert "val_accuracy" in checked[0]
    assert checked[0] | {"method": "irm", "targets": ("a",), "seed": 0, "step": 1} == checked[0]
    for text in (str(found), found.to_markdown(), found.to_latex()):
        for difference in ("the encoder is frozen", "trials: 1, not 20", "set by hand: adapter"):
            assert difference in text
    assert "DomainBed" not in str(afield.evaluate(source, target="a"))


def test_a_table_of_embedded_features_names_their_encoder(run, tiny):
    reviews(60).write_csv("data.csv")
    run("embed", "data.csv", "-o", "x.parquet", "--encoder", tiny("bert"), "--readout", "2:mean")
    assert f"Encoder: {tiny('bert')}. Readout: 2:mean." in run("evaluate", "x.parquet").out


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1"])
def test_tables_give_the_worst_domain_and_a_paired_interval(metric, source):
    methods = {"base": "auto", "same": "auto", "bad": Turned(turn=1, **QUICK)}
    options = {"corrections": "none", "metric": metric}
    found = afield.evaluate(source, methods=methods, baseline="BASE", **options)
    rows = [line.strip("| ").split(" | ") for line in found.to_markdown().splitlines()[2:5]]
    assert all(float(row[6]) == min(map(float, row[2:6])) for row in rows)
    assert rows[1][8] == "+0.0 (+0.0 to +0.0)"  # unpaired, it would be several points wide
    bad = json.loads(found.to_json())["differences"][1]
    assert 100 * bad["difference"] == pytest.approx(float(rows[2][7]) - float(rows[0][7]), abs=0.11)
    low, high = bad["interval"]
    assert (low + high) / 2 == pytest.approx(bad["difference"], abs=0.01)
    base, other = (
        pl.concat(r.predictions for r in found.results if r.label == label).collect()
        for label in ("base", "bad")
    )
    gaps = np.subtract(*((each["label"] == each["prediction"]).cast(int) for each in (base, other)))
    assert high - low == pytest.approx(2 * 1.96 * gaps.std() / 400**0.5, rel=0.2)
    with pytest.raises(afield.AfieldError, match="none of the methods"):
        afield.evaluate(source, baseline="erm")


def test_several_labels_a_row_are_scored_and_a_named_method_refuses_them(tiny, encoded):
    features = np.random.default_rng(0).normal(size=(300, 8))
    tags = [[name for name, x in zip("xyz", row, strict=False) if x > 0.3] for row in features]
    data = Dataset(features, np.fromiter(tags, object), np.array(list("abc") * 100))
    found = afield.evaluate(data, corrections=["none", "safe"], baseline="auto")
    assert min(result.macro_f1 for result in found.results) > 0.8
    frame = found.results[0].predictions.collect()
    assert frame["label"].to_list() == [tags[row] for row in frame["row"]]
    assert sorted(frame["row"]) == list(range(2, 300, 3))
    assert (frame["label"] == frame["prediction"]).mean() == found.results[0].accuracy
    assert json.loads(found.to_json())["differences"]
    texts = Dataset(reviews(300)["text"].to_list(), data.labels, data.domains)
    with pytest.raises(afield.AfieldError, match="erm takes one label a row"):
        afield.evaluate(texts, methods=["auto", "erm"], encoder=tiny("bert"))
    assert not encoded


def test_methods_of_one_name_keep_their_own_rows(source):
    @dataclass(frozen=True, kw_only=True)
    class ERM(afield.Objective):
        pass

    found = afield.evaluate(source, methods=[make_method("erm", steps=2), ERM(steps=2)], target="a")
    assert [result.label for result in found.results] == ["erm", "erm (method=2)"]


def test_a_source_of_one_class_fails_alone(source):
    source.labels[source.domains == "a"] = 0
    found = afield.evaluate(source, "sdg")
    assert len(found.results) == 9
    assert "The sources 'a' hold only one class" in str(found)


def test_tuning_under_domainbed_takes_its_defaults_unless_told_otherwise(source):
    def planned(method):
        entry = Entry(find_method(method, tuned=True), {"tune": "all"})
        experiment = Experiment(source, protocol="domainbed", selection="oracle")
        method = experiment.plan([entry], [0])[0].method
        return method.steps, method.learning_rate

    assert planned("erm") == planned("auto") == (5000, 5e-5)
    assert planned(make_method("erm", steps=9, learning_rate=1e-3)) == (9, 1e-3)


@pytest.mark.parametrize("prefix", ["", "RT "])
def test_copies_of_source_rows_are_not_scored(prefix, tiny):
    table = reviews(240).unique("text", maintain_order=True)
    books, films = table.filter(domain="books"), table.filter(domain="films")
    copies = books.with_columns(text=prefix + pl.col("text"), domain=pl.lit("films"))

    def result(*parts):
        data = afield.read(pl.concat(parts))
        options = {"encoder": tiny("bert"), "target": "films", "corrections": "none"}
        return afield.evaluate(data, **options).results[0]

    disjoint, cumulative = result(books, films), result(books, films, copies)
    assert cumulative.overlap == disjoint.overlap + len(books)
    assert cumulative.macro_f1 == disjoint.macro_f1
    with pytest.raises(afield.AfieldError, match="Every row of 'films' is a copy"):
        result(books, copies)


@given(st.lists(st.integers(0, 30), min_size=1), st.integers(0, 9))
def test_copies_stay_on_one_side_of_the_oracles_split(groups, seed):
    groups = np.array(groups)
    scored, seen = in_and_out(np.arange(len(groups)), groups, seed)
    assert sorted([*scored, *seen]) == list(range(len(groups)))
    assert not set(groups[scored]) & set(groups[seen])
    assert len(set(groups[seen])) == len(set(groups)) // 5


def test_auto_is_evaluated_without_the_extra_and_a_named_method_asks_for_it(source, tmp_path):
    table = {"features": source.inputs, "label": source.labels, "domain": source.domains}
    pl.DataFrame(table).write_parquet(tmp_path / "data.parquet")
    (tmp_path / "spec.toml").write_text('data = "data.parquet"')
    program = """
import sys
for name in ("torch", "torchvision", "transformers", "timm", "matplotlib", "onnxscript"):
    sys.modules[name] = None
import afield
from afield.research.reproduction.papers import Part, reproduce

data = afield.read("data.parquet")
print(len(afield.evaluate(data).results), len(afield.sweep("spec.toml", "out").results))
for job in (
    lambda: afield.evaluate(data, methods=["auto", "ddn"]),
    lambda: afield.evaluate(data, methods=[afield.Objective()]),
    lambda: reproduce("ddn", "ddn", Part()),
):
    try:
        job()
    except afield.AfieldError as error:
        print(error)
"""
    said = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert said.startswith("4 4")
    assert said.count('pip install ".[train]"') == 3
