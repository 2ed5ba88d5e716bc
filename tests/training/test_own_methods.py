"""A user's own method: how it is loaded, searched and saved, and its usual mistakes."""

import sys
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from samples import World
from torch import nn

import afield
from afield import AfieldError, Classifier, Objective, make_method
from afield.methods.settings import setting

SOURCE = World(separation=6).sources(30)


@dataclass(frozen=True, kw_only=True)
class Contrary(afield.Objective):
    shift: int = 1

    def loss(self, model, batch):
        return batch.risk(model(batch.inputs).roll(self.shift, dims=1))


def test_a_users_method_trains_and_its_model_opens_without_it(run, tmp_path):
    world = World(separation=6)
    (new, truth), method = world.draw(50), Contrary(steps=60, keep="last", holdout=0)
    model = Classifier(method=method).fit(*world.sources(40))
    assert model.score(new, 1 - truth) > 0.9
    model.save(tmp_path / "model")
    assert "test_own_methods" not in (tmp_path / "model" / "model.json").read_text()
    assert afield.load(tmp_path / "model").adapt(new).score(new, 1 - truth) > 0.9
    loaded = afield.load(tmp_path / "model")
    assert (loaded.method.name, loaded.method.shift, loaded.method.steps) == ("contrary", 1, 60)
    with pytest.raises(AfieldError, match="holds no code"):
        loaded.fit(new, truth)
    assert make_method(f"{__name__}:Contrary", shift="2") == Contrary(shift=2)


OWN_FILE = """
from dataclasses import dataclass
import afield

@dataclass(frozen=True)
class Turned(afield.Objective):
    turn: int = 0

    def loss(self, model, batch):
        assert self.turn < 2
        return batch.risk(model(batch.inputs).roll(self.turn, dims=1))
"""


def test_a_users_file_serves_the_command_line_and_sweeps(run, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (work := tmp_path / "work").mkdir()
    columns = zip(("features", "label", "domain"), SOURCE, strict=True)
    pl.DataFrame(dict(columns)).write_parquet(work / "d.parquet")
    for name in ("my_turns.py", "json.py"):
        (work / name).write_text(OWN_FILE)
    (work / "spec.toml").write_text("""
        data = "d.parquet"
        target = "a"
        method = "my_turns.py:Turned"
        settings = { steps = 30, keep = "last", turned.turn = [0, 1, 2] }
    """)
    swept = afield.sweep(work / "spec.toml", "out")
    assert [round(result.accuracy) for result in swept.results] == [1, 0]
    assert swept.failures[0].cause.endswith("(my_turns.py, line 10)")

    command = ["fit", "work/d.parquet", "-o", "model", "--method"]
    assert "method turned" in run(*command, "work/my_turns.py:Turned", "--set=steps=3").out
    for prefix in ("turned", "my_turns.py:Turned"):
        assert make_method("work/my_turns.py:Turned", **{f"{prefix}.turn": 2}).turn == 2
    for name, cause in (
        ("work/json.py:Turned", "Rename"),
        ("work/none.py:Turned", "no file"),
        ("work/my_turns.py:Other", "no attribute 'Other'"),
        ("work/my_turns.py:dataclass", "not a method"),
    ):
        assert cause in run(*command, name, status=2).err


def test_trials_draw_the_settings_that_have_a_range_and_name_the_others(caplog):
    seen = []

    @dataclass(frozen=True)
    class Mine(Objective):
        ranged: float = setting(0.0, search=lambda random: random.uniform(1, 2))
        plain: float = 0.5

        def build(self, model):
            seen.append((self.ranged, self.steps))

    afield.evaluate(afield.Dataset(*SOURCE), methods=[Mine()], target="a", trials=2, steps=3)
    assert [(int(ranged), steps) for ranged, steps in seen] == [(0, 3), (1, 3)]
    assert "leave plain alone" in caplog.text


class Cosine(nn.Linear):
    def forward(self, rows):
        return super().forward(nn.functional.normalize(rows))


def adding(name, part):
    return lambda _, model: setattr(model, name, part(model.width, model.classes))


def risk_of(scores):
    return lambda _, model, batch: batch.risk(scores(model, model.embed(batch.inputs)))


GATE = adding("gate", lambda width, _: nn.Linear(width, width))


def fitted(**functions):
    return Classifier(method=type("Mine", (Objective,), functions)(steps=2)).fit(*SOURCE)


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"build": adding("head", Cosine)}, "a forward or a hook of its own"),
        ({"build": GATE, "loss": risk_of(lambda m, z: m.head(m.gate(z)))}, "from model.gate"),
        (
            {"build": adding("other", nn.Linear), "loss": risk_of(lambda m, z: m.other(z))},
            "never trained its head",
        ),
        ({"loss": risk_of(lambda _, features: features)}, "never trained its head"),
        ({"update": lambda *_: None}, "never trained its head"),
        ({"losses": lambda *_: None}, "neither loss nor update"),
        ({"predict": lambda *_: None}, "would never be called"),
        ({"build": adding("critics", lambda *widths: [nn.Linear(*widths)])}, "ModuleList"),
        ({"build": lambda self, _: setattr(self, "steps", 1)}, "state on the model"),
        ({"loss": lambda _, model, batch: model(batch.second_view)}, "views=True"),
        ({"loss": lambda _, model, batch: batch.risks(model(batch.inputs))}, "one number"),
        ({"loss": lambda *_: 0.5}, "one number"),
    ],
)
def test_a_mistake_is_named_and_gives_no_model(functions, message):
    with pytest.raises(AfieldError, match=message):
        fitted(**functions)


def test_a_learnt_augmentation_beside_the_plain_reading_is_no_mistake():
    model = fitted(build=GATE, loss=risk_of(lambda m, z: m.head(m.gate(z)) + m.head(z)))
    assert np.isfinite(model.predict_proba(SOURCE[0])).all()


class WithHelpers(Objective):
    def make_head(self, model):
        return nn.utils.spectral_norm(nn.Linear(model.width, model.classes))

    def build(self, model):
        model.head = self.make_head(model)


class WithPredict(Objective):
    def predict(self, model, inputs):
        return model(inputs)

    def loss(self, model, batch):
        return batch.risk(self.predict(model, batch.inputs))


class WithAnotherHead(Objective):
    def build(self, model):
        model.other = nn.Linear(model.width, model.classes)

    def loss(self, model, batch):
        return batch.risk(model.other(model.embed(batch.inputs)))

    def freeze(self, model):
        return model.stage(model.adapter, model.other)


class InTurns(Objective):
    def build(self, model):
        model.attack = nn.Linear(model.width, model.width)

    def update(self, model, batch, optimiser):
        features = model.embed(batch.inputs)
        if batch.step % 2:
            optimiser.minimise(batch.risk(model.head(features)), model.head)
        else:
            attacked = features + model.attack(features).tanh() / 10
            optimiser.minimise(-batch.risk(model.head(attacked)), model.attack)


@pytest.mark.parametrize("kind", [WithHelpers, WithPredict, WithAnotherHead, InTurns])
def test_an_unusual_but_correct_method_is_not_refused(kind):
    model = Classifier(method=kind(steps=60, learning_rate=0.05)).fit(*SOURCE)
    assert model.score(*SOURCE[:2]) > 0.9


def test_a_users_correction_is_compared_and_a_sweep_knows_it_by_its_code(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    columns = zip(("features", "label", "domain"), SOURCE, strict=True)
    pl.DataFrame(dict(columns)).write_parquet(tmp_path / "d.parquet")
    spec = 'data = "d.parquet"\ntarget = "a"\ncorrections = ["none", "my_scales.py:scaled"]'
    (tmp_path / "spec.toml").write_text(spec)
    for scale, accuracy in (("1", 1), ("-1.0", 0)):
        code = f"def scaled(head, source, target):\n    return head.rescaled({scale})\n"
        (tmp_path / "my_scales.py").write_text(code)
        _, own = afield.sweep(tmp_path / "spec.toml", tmp_path / "out").results
        assert (own.correction, round(own.accuracy), own.reads_target) == ("scaled", accuracy, True)
        function = sys.modules.pop("my_scales").scaled
    found = afield.evaluate(afield.Dataset(*SOURCE), target="a", corrections=function)
    assert (found.results[0].correction, found.results[0].accuracy) == ("scaled", own.accuracy)
