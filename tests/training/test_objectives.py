"""Each method's defining property, seen from inside a run as a user's own method would see it."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import World, reviews
from torch.nn.functional import cross_entropy, normalize, one_hot
from torch.testing import assert_close

from afield import Classifier, load, make_method
from afield.training import ddn
from afield.training.baselines import (
    alignment,
    augmentation,
    contrastive,
    meta_learning,
    pda,
    self_supervised,
)
from afield.training.baselines import risk as risk_methods
from afield.training.layers import Queue, reverse_gradient

SOURCE = World(3, width=8).sources(60)
seeds = st.integers(0, 1000)


class _InsideError(Exception):
    pass


def inside(name, source=SOURCE, encoder="auto", **settings):
    """The method, and the model, batch and optimiser of its first step."""
    method = make_method(name, **{"batch_size": 12, "adapter_width": 16} | settings)

    class Stopped(type(method)):
        def update(self, *arguments):
            raise _InsideError(method, *arguments)

    with pytest.raises(_InsideError) as stopped:
        Classifier(encoder, Stopped(**vars(method))).fit(*source)
    return stopped.value.args


def alike(batch):
    """The batch with its first domain's rows in every domain."""
    return replace(batch.of([0] * batch.sources), domains=batch.domains)


def changed_by(step, model):
    before = copy.deepcopy(dict(model.named_parameters()))
    step()
    now = model.named_parameters()
    return {name.split(".")[0] for name, weight in now if not weight.equal(before[name])}


def normal(seed, *shape):
    return torch.tensor(np.random.default_rng(seed).normal(size=shape))


def test_erm_is_the_mean_of_the_domains_risks():
    method, model, batch, _ = inside("erm")
    assert batch.domains.bincount().tolist() == [12] * 3
    risks = [cross_entropy(model(b.inputs), b.labels) for b in map(batch.of, ([0], [1], [2]))]
    assert_close(method.loss(model, batch), sum(risks) / 3)


def test_irm_is_the_product_of_two_half_batches_slopes():
    method, model, batch, _ = inside("irm", warm_up=0, penalty=7)
    scores, scale = model(batch.inputs), torch.ones(1, requires_grad=True)
    wanted = 0
    for own, labels in zip(scores.chunk(3), batch.labels.chunk(3), strict=True):
        halves = [cross_entropy(own[half::2] * scale, labels[half::2]) for half in (0, 1)]
        even, odd = (torch.autograd.grad(risk, scale, retain_graph=True)[0] for risk in halves)
        wanted += even[0] * odd[0] / 3
    assert_close(method.loss(model, batch), batch.risk(scores) + 7 * wanted)
    assert method.regularizer(model, batch, None, 0 * scores) == 0


def test_vrex_penalises_the_variance_of_the_risks_once_warm():
    method, model, batch, optimiser = inside("vrex", steps=100, penalty=50)
    risks = batch.risks(model(batch.inputs))
    spread = (risks - risks.mean()).square().mean()
    assert_close(method.loss(model, replace(batch, step=9)), risks.mean() + spread)
    assert_close(method.loss(model, replace(batch, step=10)), risks.mean() + 50 * spread)
    assert_close(method.loss(model, replace(alike(batch), step=10)), risks[0])
    assert_close(replace(method, penalty=0.1).loss(model, batch), risks.mean() + spread)
    for step in (8, 9, 10, 11):
        method.update(model, replace(batch, step=step), optimiser)
    assert {int(state["step"]) for state in optimiser.adam.state.values()} == {2}


def test_fishr_matches_the_variances_of_each_rows_gradient():
    method, model, batch, _ = inside("fishr", warm_up=0)
    features = model.embed(batch.inputs)
    scores, gradients = model.head(features), []
    for loss in cross_entropy(scores, batch.labels, reduction="none"):
        weight, bias = torch.autograd.grad(loss, list(model.head.parameters()), retain_graph=True)
        gradients.append(torch.column_stack([weight, bias]))
    wanted = batch.by_domain(torch.stack(gradients)).var(dim=1, correction=0)
    assert_close(risk_methods.gradient_variances(batch, features, scores), wanted)
    assert_close(method.loss(model, alike(batch)), batch.risks(scores)[0])
    assert method.loss(model, batch) > batch.risk(scores)


def test_groupdro_moves_toward_the_worst_domain():
    method, model, batch, _ = inside("groupdro")
    risks = batch.risks(model(batch.inputs))
    assert_close(replace(method, eta=0).loss(model, batch), risks.mean())
    losses = [method.loss(model, batch).item() for _ in range(3)]
    assert risks.mean() < losses[0] < losses[1] < losses[2] < risks.max()
    assert_close(replace(method, eta=1e4).loss(model, batch), risks.max())


def test_mixup_blends_rows_of_different_domains(monkeypatch):
    method, model, batch, _ = inside("mixup")
    monkeypatch.setattr(augmentation, "sample_beta", lambda _, count: torch.ones(count))
    assert_close(method.loss(model, batch), batch.risk(model(batch.inputs)))
    monkeypatch.setattr(augmentation, "sample_beta", lambda _, n: torch.full([n], 0.25))
    seen = []
    model.adapter.register_forward_pre_hook(lambda _, rows: seen.append(rows[0]))
    loss = method.loss(model, batch)
    partners = torch.cdist((seen[0] - 0.25 * batch.inputs) / 0.75, batch.inputs).argmin(dim=1)
    assert (batch.domains[partners] != batch.domains).all()
    scores = model(seen[0])
    assert_close(
        loss, batch.risk(scores) / 4 + cross_entropy(scores, batch.labels[partners]) * 0.75
    )


@pytest.mark.parametrize("beta", [0.0, 2.0])
@pytest.mark.parametrize(("tests", "pairs"), [(1, [(1, 0), (2, 0)]), (2, [(2, 0)])])
def test_mldg_adds_a_held_out_domains_gradient_after_a_step(beta, tests, pairs, monkeypatch):
    settings = {"learning_rate": 0.05, "weight_decay": 0.1, "meta_test_domains": tests}
    method, model, batch, optimiser = inside("mldg", penalty=beta, **settings)
    monkeypatch.setattr(torch, "randperm", torch.arange)
    monkeypatch.setattr(optimiser, "step", lambda: None)
    wanted = 0
    for domain, test in pairs:
        inner = copy.deepcopy(model)
        for part, weight in ((batch.of([domain]), 1), (batch.of([test]), beta)):
            inner.zero_grad()
            part.risk(inner(part.inputs)).backward()
            wanted += weight * inner.head.weight.grad / 3
            torch.optim.Adam(inner.parameters(), lr=0.05, weight_decay=0.1).step()
    assert not changed_by(lambda: method.update(model, batch, optimiser), model)
    assert_close(model.head.weight.grad, wanted, atol=1e-4, rtol=1e-3)


@given(seeds)
def test_coral_compares_means_and_covariances(seed):
    rows, move = normal(seed, 3, 9, 5), normal(seed + 1, 5)
    pairs = [(rows[0], rows[1]), (rows[0], rows[2]), (rows[1], rows[2])]
    wanted = sum(
        (a.mean(0) - b.mean(0)).square().mean() + (a.T.cov() - b.T.cov()).square().mean()
        for a, b in pairs
    )
    distance = alignment.CORAL().distance
    assert_close(distance(rows), wanted / 3)
    assert_close(distance(torch.stack([rows[0], rows[0] + move])), move.square().mean())


@given(seeds)
def test_mmd_is_a_distance_under_seven_kernels(seed):
    def kernel(a, b):
        return sum((-(10.0**power) * torch.cdist(a, b) ** 2).exp().mean() for power in range(-3, 4))

    (a, b), distance = normal(seed, 2, 6, 3), alignment.MMD().distance
    assert_close(distance(torch.stack([a, b])), kernel(a, a) + kernel(b, b) - 2 * kernel(a, b))
    assert distance(torch.stack([b, a])) > 0
    assert abs(distance(torch.stack([a, a]))) < 1e-9


def test_dann_takes_turns_and_turns_the_critics_gradient_round():
    method, model, batch, optimiser = inside("dann", penalty=3, critic_steps=2, gradient_penalty=1)
    turns = [
        changed_by(lambda s=step: method.update(model, replace(batch, step=s), optimiser), model)
        for step in range(3)
    ]
    assert turns == [{"critic"}, {"critic"}, {"adapter", "head"}]
    weight, features = model.adapter[0].weight, model.embed(batch.inputs)
    critic = method.critic_loss(model, batch, features)
    assert critic > cross_entropy(model.critic.layers(features), batch.domains)
    losses = method.loss(model, batch), batch.risk(model(batch.inputs)), critic
    whole, risk, critics = (torch.autograd.grad(loss, weight)[0] for loss in losses)
    assert_close(whole, risk - 3 * critics)


def test_danns_critic_has_a_shape_and_an_optimiser_of_its_own():
    settings = {"critic_rate": 0.5, "critic_weight_decay": 0.25, "critic_depth": 5, "beta1": 0}
    *_, optimiser = inside("dann", learning_rate=0.01, **settings)
    groups = optimiser.adam.param_groups
    assert [(g["lr"], g["weight_decay"], g["betas"], len(g["params"])) for g in groups] == [
        (0.01, 0, (0, 0.9), 4),
        (0.5, 0.25, (0, 0.9), 10),
    ]


def test_cdann_tells_its_critic_the_class_and_weighs_classes_alike():
    method, model, batch, _ = inside("cdann")
    assert_close(method.weights(model, batch) @ one_hot(batch.labels).float(), torch.ones(3) / 3)
    lacking_the_last = replace(batch, labels=batch.labels % 2)
    assert method.weights(model, lacking_the_last).sum() == pytest.approx(1)
    features, other = model.embed(batch.inputs), replace(batch, labels=(batch.labels + 1) % 3)
    assert method.critic_loss(model, batch, features) != method.critic_loss(model, other, features)


def test_els_goes_from_dann_to_uniform_targets():
    method, model, batch, _ = inside("els", steps=10)
    assert_close(method.loss(model, batch), make_method("dann").loss(model, batch))
    assert_close(method.targets(model, replace(batch, step=10)), torch.full((36, 3), 1 / 3))
    fixed = replace(method, smoothing=0.1).targets(model, batch)
    assert_close(fixed[0], torch.tensor([0.9, 0.05, 0.05]))


@pytest.mark.parametrize("name", ["mtl", "arm", "da-coral"])
def test_a_context_is_read_in_adapt_as_it_was_in_training(name):
    extra = {"mtl": {"freshness": 1}, "da-coral": {"penalty": 0, "warm_up": 0}}.get(name, {})
    method, model, batch, _ = inside(name, **extra)
    raw = batch.by_domain(batch.inputs * model.encoder.deviation + model.encoder.mean).numpy()
    with torch.no_grad():
        stage = method.freeze(model)
    scores = torch.tensor(np.vstack([stage.with_context(rows[::-1]).logits(rows) for rows in raw]))
    assert_close(
        method.loss(model, batch) / (3 if name == "mtl" else 1), batch.risk(scores.float())
    )

    fitted, new = Classifier(method=replace(method, steps=20)).fit(*SOURCE), SOURCE[0][:40]
    unadapted = fitted.predict_proba(new)
    near, far = (fitted.adapt(rows).predict_proba(new) for rows in (new, new + 3))
    assert not np.allclose(near, far, atol=1e-3)
    np.testing.assert_array_equal(fitted.predict_proba(new), unadapted)


def test_da_coral_learns_its_summary_first_and_then_leaves_it():
    method, model, batch, optimiser = inside("da-coral", steps=10)
    early, late = (
        changed_by(lambda s=step: method.update(model, replace(batch, step=s), optimiser), model)
        for step in (1, 2)
    )
    assert (early, late) == ({"summarise"}, {"adapter", "join", "head"})
    same, unpenalised = replace(alike(batch), step=5), replace(method, penalty=0)
    assert_close(method.loss(model, same), unpenalised.loss(model, same))
    assert method.loss(model, replace(batch, step=5)) > unpenalised.loss(
        model, replace(batch, step=5)
    )


def test_sagnet_swaps_mean_and_spread_and_makes_three_updates():
    rows, others = normal(0, 2, 5, 40)
    assert_close(augmentation.restyle(rows, rows, 0.3), rows)
    restyled = augmentation.restyle(rows, 3 * others + 1, 1.0)
    assert_close(torch.std_mean(restyled, 1), torch.std_mean(3 * others + 1, 1), atol=1e-3, rtol=0)
    method, model, batch, optimiser = inside("sagnet", penalty=1)
    minimise, steps = optimiser.minimise, []
    optimiser.minimise = lambda *a: steps.append((a[0], changed_by(lambda: minimise(*a), model)))
    method.update(model, batch, optimiser)
    assert [parts for _, parts in steps] == [{"adapter", "head"}, {"style_head"}, {"adapter"}]
    assert steps[2][0] >= math.log(3)


def test_rsc_hides_the_most_telling_features_of_some_rows():
    method, model, batch, _ = inside("rsc", feature_share=0.25)
    features = model.embed(batch.inputs)
    hidden = method.mask(model.head, features, batch.labels)
    assert sorted(hidden.sum(dim=1).tolist()) == [0] * 24 + [4] * 12
    rounded_up = replace(method, feature_share=0.27).mask(model.head, features, batch.labels)
    assert rounded_up.sum(dim=1).max() == sum(range(16) >= np.percentile(range(16), 73)) == 5
    (slopes,) = torch.autograd.grad(model.head(features)[range(36), batch.labels].sum(), features)
    for slope, mask in zip(slopes, hidden, strict=True):
        assert not mask.any() or slope[mask].min() > slope[~mask].max()
    assert method.loss(model, batch) > batch.risk(model.head(features))


@given(st.lists(st.integers(0, 3), min_size=1, max_size=30))
def test_selfreg_shuffles_within_classes(labels):
    partners = contrastive.same_class_shuffle(torch.tensor(labels))
    assert [labels[partner] for partner in partners] == labels
    assert sorted(partners.tolist()) == list(range(len(labels)))


def test_selfreg_adds_nothing_where_classmates_agree():
    method, model, batch, _ = inside("selfreg")
    assert [part.weight.shape[0] for part in model.project[1::3]] == [32, 32, 16]  # batch norms
    model.project = torch.nn.Identity()
    assert method.loss(model, batch) > batch.risk(model(batch.inputs))
    agreeing = replace(batch, inputs=batch.inputs[batch.labels])
    assert_close(method.loss(model, agreeing), agreeing.risk(model(agreeing.inputs)))


def test_mdsdi_meta_learns_the_specific_features_alone():
    method, model, batch, optimiser = inside("mdsdi")
    moved = changed_by(lambda: method.meta_update(model, batch, optimiser), model)
    assert moved == {"specific", "head"}
    one, other = (rows - rows.mean(0) for rows in normal(0, 2, 7, 4))
    assert_close(
        meta_learning.disentanglement_loss(one + 2, other),
        (one[:, None] * other[..., None]).square().mean(),
    )
    assert meta_learning.disentanglement_loss(torch.ones(7, 4), other) == 0
    rows = torch.ones(2, requires_grad=True)
    reverse_gradient(rows, 0.5).sum().backward()
    assert rows.grad.tolist() == [-0.5, -0.5]


def test_itl_is_a_polynomial_whose_coefficients_are_given_or_learnt():
    method, model, batch, _ = inside("itl", coefficients="0,0, 0,1,0,0, 0,0,0, 0,0, 0")
    true = model(batch.inputs).softmax(dim=1)[range(36), batch.labels]
    assert_close(method.loss(model, batch), -true.mean() / 3)
    start, learnt = (inside("itl", outer_steps=steps)[1].coefficients for steps in (0, 5))
    assert 0.01 < (learnt - start).abs().max() < 0.1


def test_itls_outer_gradient_matches_finite_differences():
    curvature, goal, pull = torch.tensor([1.0, 2.0, 3.0]).double(), *normal(0, 2, 3)

    def outer(best):
        return (best - goal).square().sum()

    def inner(weights, pull):
        return (curvature * weights.square() / 2 - pull.sin() * weights).sum()

    best = (pull.sin() / curvature).requires_grad_()
    found = meta_learning.implicit_gradient(
        inner, outer, best, pull.clone().requires_grad_(), 0.3, terms=80
    )
    ahead, behind = (
        torch.stack([outer((pull + step).sin() / curvature) for step in sign * 1e-6 * torch.eye(3)])
        for sign in (1, -1)
    )
    assert_close(found, (ahead - behind) / 2e-6, atol=1e-5, rtol=1e-5)


def test_pcl_sets_the_proxy_against_like_rows_of_other_classes():
    contrast, rows = make_method("pcl").contrast, normalize(normal(0, 6, 4))
    assert contrast(rows, rows, torch.zeros(6, dtype=int)) == 0
    rows = normalize(torch.tensor([[1.0, 0], [1, 1], [-1, 0]]))
    wanted = 2 * math.log1p(math.exp(12 * (0.5**0.5 - 1))) / 3
    assert contrast(rows, rows, torch.arange(3)).item() == pytest.approx(wanted, rel=1e-4)


def test_mscl_remembers_the_latest_rows_and_skips_a_row_with_no_classmate():
    method, model, batch, _ = inside("mscl", memory=50)
    for step in range(2):
        method.loss(model, replace(batch, labels=0 * batch.labels + step))
    assert model.past_labels().tolist() == [0] * 14 + [1] * 36
    assert not model.past_rows().requires_grad
    rows, none = torch.eye(3), Queue(4, 3)()
    assert method.contrast(rows, torch.arange(3), none, torch.zeros(0)) == 0
    remembered = method.contrast(rows, torch.arange(3), rows[:1], torch.zeros(1))
    assert remembered.item() == pytest.approx(0.2 * math.log1p(2 * math.exp(-5)), rel=1e-4)


def test_eagle_prefers_matched_views():
    method, model, batch, _ = inside("eagle")
    assert 0 < (batch.inputs != batch.second_view).float().mean() < 0.2
    views = normalize(model.project(self_supervised.embed_views(model, batch)))
    shuffled = torch.cat([views[:36], views[36:].roll(1, 0)])
    assert self_supervised.nt_xent(views, 0.5) < self_supervised.nt_xent(shuffled, 0.5)
    assert method.loss(model, batch) > replace(method, penalty=0).loss(model, batch)


@given(seeds)
def test_swavs_codes_use_every_prototype_alike(seed):
    likeness = normalize(normal(seed, 24, 30)) @ normalize(normal(seed + 1, 6, 30)).T
    assert_close(self_supervised.sinkhorn(likeness).sum(dim=1), torch.ones(24).double())
    assert (self_supervised.sinkhorn(likeness, iterations=500).sum(dim=0) - 4).abs().max() < 0.05


def test_domclp_contrasts_and_clusters_within_each_domain():
    views, groups = normalize(normal(0, 8, 5)), torch.tensor([0, 0, 1, 1] * 2)
    apart = [self_supervised.nt_xent(views[groups == group], 0.07) for group in (0, 1)]
    assert_close(self_supervised.nt_xent(views, 0.07, groups), sum(apart) / 2)
    method, model, batch, _ = inside("domclp")
    method.loss(model, batch)
    assert [tuple(each.temperatures.shape) for each in model.clusterings] == [
        (3, 3),
        (3, 6),
        (3, 12),
    ]
    for each in model.clusterings:
        assert_close(each.temperatures.mean(dim=1), torch.full([3], 0.2))
        assert_close(each.centres.norm(dim=2), torch.ones_like(each.temperatures))


def test_pda_starts_as_the_language_model_answers_its_prompt(tiny):
    from tokenizers import Tokenizer
    from transformers import AutoModelForMaskedLM

    table, folder = reviews(90), tiny("roberta")
    method, model, batch, _ = inside("pda", table, folder, label_words="good:great, BAD:awful")
    assert len(model.critics) == 3
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    ids = torch.tensor([tokenizer.encode(f"It was [MASK] . {table['text'][0]}").ids])
    words = AutoModelForMaskedLM.from_pretrained(folder)(ids).logits[0, 3]
    wanted = words[[tokenizer.token_to_id(word) for word in ("awful", "great")]]
    found = method.freeze(model).logits(model.encoder.features(np.arange(1)))
    np.testing.assert_allclose(found[0], wanted.detach(), atol=1e-3)

    def divergence(batch):
        return pda.vocabulary_divergence(batch, (batch.inputs * 3).softmax(dim=1))

    assert abs(divergence(alike(batch))) < 1e-6 < 1e-3 < divergence(batch)


def test_ddns_contrast_is_the_printed_loss():
    features, prototypes = normal(0, 3, 8, 5), normal(1, 3, 5)
    sums = torch.cosine_similarity(features[None], prototypes[:, None, None], dim=3).sum(dim=2)
    assert_close(ddn.prototype_loss(features, prototypes, None), -sums.log_softmax(1).diag().mean())
    assert ddn.prototype_loss(features[[0, 0, 0]], prototypes, None) == pytest.approx(math.log(3))
    assert ddn.prototype_loss(features[:1], prototypes[:1], None) == 0
    turned = [2, 0, 1]
    for loss in (lambda *both: ddn.prototype_loss(*both, None), ddn.proxy_anchor_loss):
        assert_close(loss(features[turned], prototypes[turned]), loss(features, prototypes))
        apart = prototypes[:, None] + features / 100
        assert loss(apart, prototypes) < loss(apart, prototypes[turned])


def test_a_ddn_expert_learns_from_every_domain_and_then_from_its_own_alone():
    method, model, batch, optimiser = inside("ddn", steps=10, warm_up=0.5, gating="stored")
    weights = [expert.weight for expert in model.head]

    def moved_by_first_domain(batch):
        both = batch, replace(batch, labels=(batch.labels + (batch.domains == 0)) % 3)
        one, other = (torch.autograd.grad(method.loss(model, each), weights) for each in both)
        return [not a.equal(b) for a, b in zip(one, other, strict=True)]

    method.update(model, batch, optimiser)
    assert weights[0].equal(weights[1])
    assert moved_by_first_domain(replace(batch, step=4)) == [True, True, True]
    assert moved_by_first_domain(replace(batch, step=5)) == [True, False, False]


def test_ddn_knows_a_class_that_only_one_source_has():
    world = World(3, width=8, separation=6)
    parts = [world.draw(60, shares) for shares in ([0.5, 0.5, 0], [0.5, 0.5, 0], [0.3, 0.3, 0.4])]
    features, labels = map(np.concatenate, zip(*parts, strict=True))
    method = make_method("ddn", steps=60, projection_width=8)
    model = Classifier(method=method).fit(features, labels, np.repeat(range(3), 60))
    assert model.score(*world.draw(100, [0, 0, 1])) > 0.8


@pytest.mark.parametrize(
    ("contrast", "gating"),
    [
        ("dpcl", "projected"),
        *((contrast, "stored") for contrast in ("dpcl", "proxy-anchor", "memory-bank", "none")),
    ],
)
def test_ddn_takes_the_expert_of_the_nearest_source(contrast, gating, tmp_path):
    world = World(width=8, separation=5)
    offsets = 5 * np.eye(8)[[3, 4]]
    (near, labels), (far, flipped) = (world.draw(150, offset=offset) for offset in offsets)
    method = make_method("ddn", steps=60, contrast=contrast, gating=gating)
    model = Classifier(method=method).fit(
        np.vstack([near, far]), [*labels, *(1 - flipped)], ["near"] * 150 + ["far"] * 150
    )
    new, truth = world.draw(100, offset=offsets[0])
    weights = model.expert_weights(new)
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    model.save(tmp_path / "model")
    alone = load(tmp_path / "model").expert_weights(new[:1])
    np.testing.assert_allclose(alone, weights[:1], atol=1e-9)
    if contrast == "none":
        np.testing.assert_allclose(weights, 0.5)
    else:
        assert weights[:, model.domains_.index("near")].mean() > 0.9
        assert model.score(new, truth) > 0.9


def test_ddn_gates_at_the_temperature_of_its_contrast():
    def weights(**settings):
        method = make_method("ddn", steps=5, batch_size=8, warm_up=0, gating="stored", **settings)
        return Classifier(method=method).fit(*SOURCE).expert_weights(SOURCE[0])

    np.testing.assert_array_equal(weights(), weights(weight_temperature=1 / 8))
    assert not np.allclose(weights(), weights(weight_temperature=1))


@pytest.mark.parametrize(("score_of_warm_up", "chosen"), [(1, "warm_up=0."), (-1, "warm_up=0 ")])
def test_ddn_takes_the_warm_up_that_does_best_on_left_out_sources(score_of_warm_up, chosen, caplog):
    class Sabotaged(ddn.DDN):
        def loss(self, model, batch):
            is_spoilt = (self.warm_up > 0) == (score_of_warm_up < 0)
            return super().loss(model, replace(batch, labels=(batch.labels + is_spoilt) % 3))

    caplog.set_level("INFO", "afield")
    model = Classifier(method=Sabotaged(steps=20, projection_width=4)).fit(*SOURCE)
    assert chosen in caplog.text
    assert model.score(*SOURCE[:2]) > 0.7


def test_ddn_with_one_source_is_erm_and_a_shared_classifier_ignores_the_weights():
    def answers(name, *source, **settings):
        method = make_method(name, steps=20, holdout=0, **settings)
        return Classifier(method=method).fit(*source).predict_proba(SOURCE[0])

    np.testing.assert_allclose(answers("ddn", *SOURCE[:2]), answers("erm", *SOURCE[:2]), atol=1e-5)
    soft, sharp = (
        answers("ddn", *SOURCE, shared_classifier=True, weight_temperature=t) for t in (1, 0.01)
    )
    np.testing.assert_allclose(soft, sharp, atol=1e-9)


def test_the_mean_shift_moves_a_ddns_experts_and_prototypes_alike():
    method = make_method("ddn", steps=20, adapter_width=0, weight_temperature=0.1)
    model = Classifier(method=method, correction="mean").fit(*SOURCE)
    moved = SOURCE[0] + np.arange(8)
    np.testing.assert_allclose(
        model.adapt(moved).predict_proba(moved), model.predict_proba(SOURCE[0]), atol=1e-4
    )


def spurious(agreements, rows, seed):
    """The first feature always tells of the label. The second agrees with it only so often."""
    random = np.random.default_rng(seed)
    domains = np.repeat(range(len(agreements)), rows)
    labels = random.integers(0, 2, len(domains))
    colours = np.where(
        random.random(len(labels)) < np.take(agreements, domains), labels, 1 - labels
    )
    signals = np.column_stack([0.7 * (2 * labels - 1), 10 * (2 * colours - 1), 0 * labels])
    return signals + random.normal(size=signals.shape), labels, domains


def test_the_methods_that_are_built_for_a_spurious_feature_beat_erm():
    source, (new, truth, _) = spurious([0.95, 0.9, 0.55], 1000, 0), spurious([0.1], 2000, 1)
    erm, *others = (
        Classifier(method=name).fit(*source).score(new, truth)
        for name in ("erm", "irm", "vrex", "groupdro", "fishr")
    )
    assert min(others) > erm + 0.05, (erm, others)
