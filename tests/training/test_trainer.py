"""The loop: resuming, selecting, averaging, diverging, and training an encoder."""

import shutil
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import World, reviews

import afield
from afield import AfieldError, Classifier, Objective, make_method
from afield.io.inputs import EmbeddedFeatures
from afield.training.backbones.tuning import open_tuned
from afield.training.co4s import CO4S
from afield.training.validation import Swad

SOURCE = World(3, width=8).sources(60)


def watch(monkeypatch, method, see):
    """Call `see(model, batch)` before each step."""
    update = type(method).update

    def watched(self, model, batch, optimiser):
        see(model, batch)
        update(self, model, batch, optimiser)

    monkeypatch.setattr(type(method), "update", watched)


def test_co4s_is_the_papers_loop(monkeypatch):
    (features, labels), linear, batches = World().draw(50), torch.nn.Linear(24, 2), []

    def see(model, batch):
        if not batches:
            linear.load_state_dict(model.head.state_dict())
        batches.append(batch)

    watch(monkeypatch, CO4S(), see)
    model = Classifier(method="co4s").fit(features, labels, np.arange(50) % 3)
    assert [len(batch.labels) for batch in batches] == [16, 16, 16, 2] * 15
    assert sorted(torch.cat([batch.inputs[:, 0] for batch in batches[:4]])) == sorted(
        features[:, 0]
    )
    optimiser = torch.optim.AdamW(linear.parameters(), lr=2e-2, weight_decay=1e-2)
    for batch in batches:
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(linear(batch.inputs), batch.labels).backward()
        optimiser.step()
    wanted = linear(torch.tensor(features)).softmax(dim=1).detach()
    np.testing.assert_allclose(model.predict_proba(features), wanted, atol=1e-4)


def test_co4s_rescales_widely_spread_features_unless_the_encoder_is_the_papers():
    features, labels = World().draw(200)

    def answers(scale, encoder):
        given = EmbeddedFeatures.of(np.float32(scale * features), f"--encoder {encoder}")
        return Classifier(method="co4s").fit(given, labels).predict_proba(given)

    np.testing.assert_allclose(answers(10, "mine"), answers(1000, "mine"), atol=1e-3)
    np.testing.assert_array_equal(answers(1, "mine"), answers(1, "Qwen/Qwen2.5-7B-Instruct"))
    assert not np.allclose(answers(10, "mine"), answers(10, "Qwen/Qwen2.5-7B-Instruct"), atol=0.1)


def test_a_callback_gets_every_step_also_after_an_interruption(empty_cache):
    @dataclass(frozen=True)
    class Logging(Objective):
        def loss(self, model, batch):
            model.metrics["twice"] = 2 * (risk := batch.risk(model(batch.inputs)))
            return risk

    def interrupt(metrics):
        if metrics["step"] == 7:
            raise KeyboardInterrupt

    method = Logging(steps=20, check_every=10, keep="last", checkpoint_seconds=0)
    model, curve, resumed = Classifier(method=method), [], []
    plain = model.fit(*SOURCE).predict_proba(SOURCE[0])
    tracked = model.fit(*SOURCE, callback=curve.append).predict_proba(SOURCE[0])
    np.testing.assert_array_equal(tracked, plain)
    assert [each["step"] for each in curve] == list(range(1, 21))
    assert [each["step"] for each in curve if "val_accuracy" in each] == [10, 20]
    assert curve[-1]["twice"] == 2 * curve[-1]["loss"] < 2 * curve[0]["loss"]
    with pytest.raises(KeyboardInterrupt):
        model.fit(*SOURCE, callback=interrupt)
    model.fit(*SOURCE, callback=resumed.append)
    assert resumed == curve


def test_batches_are_balanced_and_leave_the_held_out_rows_alone(monkeypatch):
    domains = np.repeat(["large", "small"], [200, 10])
    method, seen = make_method("erm", steps=40, batch_size=8), []
    watch(monkeypatch, method, lambda _, batch: seen.append(batch.by_domain(batch.inputs[:, 0])))
    Classifier(method=method).fit(np.arange(210.0)[:, None], np.arange(210) % 2, domains)
    large, small = torch.cat(seen, dim=1)
    assert (len(large.unique()), len(small.unique())) == (160, 8)
    assert large.max() < small.min()


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_copies_in_another_domain_never_validate_a_run(noise):
    random = np.random.default_rng(0)
    features, labels = random.normal(size=(150, 64)), random.integers(0, 3, 150)
    both = np.vstack([features, features + noise * random.normal(size=features.shape)])
    source = both, np.tile(labels, 2), np.repeat(["a", "b"], 150)
    model = Classifier(method=make_method("erm", steps=150)).fit(*source)
    assert model.score(features, labels) > 0.5  # it has memorised them
    assert model.expected_score_ < 0.5
    with pytest.raises(AfieldError, match="copy of others"):
        Classifier(method=make_method("erm", steps=2, keep="leave-one-out")).fit(*source)


def test_a_run_leaves_the_callers_torch_state_alone():
    before, threads = torch.get_rng_state(), torch.get_num_threads()
    with torch.no_grad():
        Classifier(method=make_method("mixup", steps=3)).fit(*SOURCE)
    assert torch.get_rng_state().equal(before)
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(
    ("name", "settings", "encoder", "stop"),
    [
        ("erm", {"dropout": 0.5}, None, 7),
        ("fishr", {"swad": True}, None, 7),
        ("pcl", {"swad": True}, None, 5),
        ("mscl", {}, None, 7),
        ("domclp", {}, None, 7),
        ("dann", {"keep": "leave-one-out"}, None, 17),
        ("ddn", {"contrast": "memory-bank", "warm_up": 0.5}, None, 7),
        ("eagle", {}, "bert", 7),
        ("mixup", {}, "timm", 7),
    ],
)
def test_an_interrupted_run_resumes_to_the_same_result(
    name, settings, encoder, stop, tiny, photos, monkeypatch, empty_cache
):
    images = afield.read(photos)
    sources = {None: SOURCE, "bert": reviews(60), "timm": tuple(vars(images).values())[:3]}
    source = sources[encoder] if encoder != "bert" else sources[encoder].get_columns()
    method = make_method(name, steps=12, batch_size=4, checkpoint_seconds=0, **settings)
    model = Classifier(tiny(encoder) if encoder else "auto", method, tune=2 if encoder else 0)
    steps, limit = [], [None]

    def see(_, batch):
        if len(steps) == limit[0]:
            raise KeyboardInterrupt
        steps.append(batch.step)

    watch(monkeypatch, method, see)
    unbroken, every_step = model.fit(*source).predict_proba(source[0]), steps.copy()
    steps.clear()
    limit[0] = stop
    with pytest.raises(KeyboardInterrupt):
        model.fit(*source)
    limit[0] = None
    np.testing.assert_array_equal(model.fit(*source).predict_proba(source[0]), unbroken)
    assert steps == every_step
    assert not list((empty_cache / "checkpoints").iterdir())


@pytest.mark.parametrize("change", ["labels", "seed", "damage"])
def test_a_checkpoint_of_another_run_is_not_used(change, monkeypatch, empty_cache):
    method, steps = make_method("erm", steps=6, checkpoint_seconds=0), []

    def see(_, batch):
        steps.append(batch.step)
        if len(steps) == 4:
            raise KeyboardInterrupt

    watch(monkeypatch, method, see)
    with pytest.raises(KeyboardInterrupt):
        Classifier(method=method).fit(*SOURCE)
    if change == "damage":
        next((empty_cache / "checkpoints").iterdir()).write_bytes(b"PK half")
    labels = np.roll(SOURCE[1], change == "labels")
    Classifier(method=method, random_state=int(change == "seed")).fit(SOURCE[0], labels, SOURCE[2])
    assert steps == [0, 1, 2, 3, *range(6)]


def test_a_checkpoint_of_other_images_at_the_same_paths_is_not_used(tiny, photos, monkeypatch):
    method, steps, data = (
        make_method("erm", steps=3, batch_size=2, checkpoint_seconds=0),
        [],
        afield.read(photos),
    )

    def see(_, batch):
        steps.append(batch.step)
        if len(steps) == 2:
            raise KeyboardInterrupt

    watch(monkeypatch, method, see)
    model = Classifier(tiny("vit"), method, tune=1)
    with pytest.raises(KeyboardInterrupt):
        model.fit(data.inputs, data.labels)
    shutil.copyfile(data.inputs[0], data.inputs[1])
    model.fit(data.inputs, data.labels)
    assert steps == [0, 1, 0, 1, 2]


@dataclass(frozen=True, kw_only=True)
class GoesWrong(Objective):
    def loss(self, model, batch):
        return batch.risk(model(batch.inputs).roll(int(batch.step >= 30), dims=1))


@pytest.mark.parametrize(
    ("keep", "good"), [("best", True), ("leave-one-out", True), ("last", False)]
)
def test_the_checkpoint_is_chosen_on_source_rows(keep, good):
    new, truth = World(3, width=8, seed=1).draw(200)
    model = Classifier(method=GoesWrong(steps=90, learning_rate=5e-3, keep=keep)).fit(*SOURCE)
    assert (model.score(new, truth) > 0.7) == good


@pytest.mark.parametrize(
    ("losses", "window", "closed"),
    [
        ([9, 5, 1, 1.1, 1.2, 3, 1.3, 2, 2], [2, 3, 4, 5, 6], False),
        ([3, 1, 1, 1, 2, 2, 2, 2, 2, 2], [1, 2, 3], True),
        ([5, 4, 3, 2, 1], [4], False),
    ],
)
def test_swad_averages_every_step_of_the_valley(losses, window, closed):
    swad = Swad(tolerance=0.3)
    for interval, loss in enumerate(losses):
        assert not swad.closed
        for step in range(2):
            swad.add(torch.tensor([2.0 * interval + step]))
        swad.end_interval(loss)
    assert swad.mean().item() == pytest.approx(2 * np.mean(window) + 0.5)
    assert swad.closed == closed


def test_swad_gives_the_model_the_mean_of_its_weights(monkeypatch):
    method = make_method("erm", steps=9, check_every=9, swad=True, adapter_width=0)
    models, biases = [], []
    update = type(method).update

    def recorded(self, model, batch, optimiser):
        update(self, model, batch, optimiser)
        models.append(model)
        biases.append(model.head.bias.detach().clone())

    monkeypatch.setattr(type(method), "update", recorded)
    Classifier(method=method).fit(*SOURCE)
    torch.testing.assert_close(models[0].head.bias.detach(), torch.stack(biases).mean(dim=0))


@pytest.mark.parametrize("name", ["erm", "ddn", "mldg", "dann"])
def test_a_diverging_run_saves_nothing(name, run, tmp_path):
    pl.DataFrame(dict(zip(("features", "label", "domain"), SOURCE, strict=True))).write_parquet(
        "data.parquet"
    )
    command = [
        "fit",
        "data.parquet",
        "-o",
        "model",
        "--method",
        name,
        "--set",
        "learning_rate=1e30",
    ]
    assert "diverged" in run(*command, status=2).err
    assert not (tmp_path / "model").exists()


def test_a_run_whose_units_all_died_is_refused():
    class Dying(Objective):
        def build(self, model):
            torch.nn.init.constant_(model.adapter[0].bias, -100)

    with pytest.raises(AfieldError, match="every row the same"):
        Classifier(method=Dying(steps=5)).fit(*SOURCE)


def test_a_head_that_could_not_be_saved_as_it_is_is_refused():
    class Squashed(Objective):
        def build(self, model):
            model.head = torch.nn.Sequential(model.head, torch.nn.Tanh())

    with pytest.raises(AfieldError, match="must end in a Linear"):
        Classifier(method=Squashed(steps=2)).fit(*SOURCE)


@given(seed=st.integers(0, 99), order=st.permutations(range(6)))
def test_what_is_saved_computes_what_was_trained(seed, order):
    nn, models = torch.nn, []
    parts = [nn.Linear(8, 8), nn.GELU(), nn.Tanh(), nn.BatchNorm1d(8), nn.LayerNorm(8), nn.ReLU()]

    class Layered(Objective):
        def build(self, model):
            model.adapter = nn.Sequential(*(parts[place] for place in order))
            models.append(model)

    model = Classifier(method=Layered(steps=3, adapter_width=8, holdout=0), random_state=seed)
    found = model.fit(*SOURCE).predict_proba(SOURCE[0])
    trained = models[0].eval()
    wanted = trained(trained.encoder.standardised(SOURCE[0])).softmax(dim=1).detach()
    np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "tune", "trained", "frozen"),
    [
        ("bert", 2, "layer.2.", "layer.1."),
        ("bert", "all", "word_embeddings", "pooler"),
        ("distilbert", 1, "layer.3.", "layer.2."),
        ("gpt2", 1, "ln_f", "h.2."),
        ("llama", 3, "layers.1.", "layers.0."),
        ("vit", 1, ".3.", ".2."),
        ("dinov2", "all", "cls_token", "mask_token"),
        ("resnet", 1, "stages.1.", "stages.0."),
        ("timm", 2, "layer3.", "layer2."),
    ],
)
def test_tuning_changes_the_upper_layers_and_is_saved(
    family, tune, trained, frozen, tiny, photos, tmp_path
):
    data = afield.read(photos if family in ("vit", "dinov2", "resnet", "timm") else reviews(90))
    source = data.inputs, data.labels, data.domains
    before = Classifier(tiny(family), "co4s").fit(*source)
    untouched = before.model_.head_inputs(afield.io.inputs.as_inputs(data.inputs))
    method = make_method("erm", steps=25, batch_size=4, encoder_rate=1e-3, keep="last")
    model = Classifier(tiny(family), method, tune=tune).fit(*source)
    names = model.model_.encoder.tuned.weights
    assert any(trained in name for name in names)
    assert not any(frozen in name or "running" in name for name in names)

    model.save(tmp_path / "model")
    loaded = afield.load(tmp_path / "model")
    inputs = afield.io.inputs.as_inputs(data.inputs)
    features = loaded.model_.head_inputs(inputs)
    np.testing.assert_allclose(features.mean(0), loaded.model_.source.centroid, atol=1e-4)
    assert not np.allclose(features, untouched, atol=1e-3)
    np.testing.assert_array_equal(before.model_.head_inputs(inputs), untouched)
    assert family in ("resnet", "timm") or loaded.score(data.inputs, data.labels) > 0.8


@pytest.mark.parametrize("family", ["bert", "gpt2", "llama"])
def test_cached_states_spare_the_frozen_layers_and_change_nothing(family, tiny, monkeypatch):
    table, calls = reviews(30), []
    method = make_method("erm", steps=12, holdout=0, encoder_rate=1e-3)

    def see(model, batch):
        if batch.step == 0:
            part = next(model.encoder.network.blocks[0].children())
            part.register_forward_hook(lambda *call: calls.append(1))

    watch(monkeypatch, method, see)
    model = Classifier(tiny(family), method, tune=1)
    cached = model.fit(*table).predict_proba(table["text"])
    assert len(calls) <= 30
    uncached = partial(open_tuned, cache_states=False)
    monkeypatch.setattr("afield.training.backbones.tuning.open_tuned", uncached)
    np.testing.assert_allclose(model.fit(*table).predict_proba(table["text"]), cached, atol=1e-3)


def test_tuning_augments_images_and_leaves_out_a_broken_one(tiny, photos, run, monkeypatch):
    (photos / "day" / "red" / "bad.png").write_bytes(b"no")
    method, seen = make_method("erm"), []
    watch(monkeypatch, method, lambda _, batch: seen.append(batch.inputs))
    command = ["fit", photos, "-o", "model", "--encoder", tiny("vit"), "--method", "erm"]
    said = run(*command, "--tune", "all", "--image-size", 16, "--set", "steps=2")
    assert "bad.png" in said.err
    assert "36 rows" in said.out
    assert seen[0].shape == (96, 3, 16, 16)
    assert len(torch.cat(seen).flatten(1).unique(dim=0)) == 192
    assert "37 rows" in run("predict", "model", photos).err


def test_the_default_method_can_tune(tiny, run):
    reviews(60).write_csv("data.csv")
    run("fit", "data.csv", "-o", "model", "--encoder", tiny("bert"), "--tune=1", "--set=steps=90")
    model, new = afield.load("model"), reviews(40, seed=1)
    assert model.method.steps == 90
    assert model.model_.encoder.tuned.weights
    assert model.adapt(new["text"]).score(new["text"], new["label"]) > 0.8


@pytest.mark.parametrize(
    ("encoder", "tune", "message"),
    [("bert", 5, "has 4 layers"), ("bert", "some", "'all'"), (None, 1, "no layers to tune")],
)
def test_tuning_that_cannot_be_done_is_refused(encoder, tune, message, tiny):
    source = reviews(12) if encoder else SOURCE
    with pytest.raises(AfieldError, match=message):
        Classifier(tiny(encoder) if encoder else "auto", "erm", tune=tune).fit(*source)
