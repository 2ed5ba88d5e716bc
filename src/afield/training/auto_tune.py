"""`tune="auto"`: fine-tune the encoder, and keep it only if held-out source domains gain.

The head starts as a linear probe (LP-FT, Kumar et al. 2022). Most of the steps leave one or two
source domains out, on which the tuned encoder is then compared with the frozen one. If it wins, the
remaining steps take those domains in. A few rows of each class are never trained on: the default
head, its calibration and its exits are refitted on them.
"""

import logging
import math
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from afield.encoders.checkpoint import TunedWeights
from afield.encoders.encoder import Encoder
from afield.encoders.pytorch.runtime import clear_memory_error
from afield.encoders.readout import Features, Floats, Readout, depth_of, joined
from afield.heads.auto import Auto
from afield.heads.folds import make_folds
from afield.heads.head import Head, Logits
from afield.heads.method import TrainingData, Validation
from afield.heads.metrics import macro_f1
from afield.io.classes import Codes
from afield.io.inputs import Inputs
from afield.progress import progress_bar
from afield.training.backbones.backbone import Backbone, Rows
from afield.training.backbones.tuning import open_tuned

log = logging.getLogger(__name__)

MIN_ROWS = 500  # fewer cannot show whether tuning gains
_BATCH_ROWS = 32
_BATCHES_SORTED_TOGETHER = 32
_CPU_BATCH_TOKENS = 2048
_MAX_EPOCHS = 3
_WORK = 2.5e13  # tokens times trained weights: no further epoch is begun beyond this
_WARM_UP = 0.1
_HEAD_RATE_FACTOR = 3
_STEPS_BEFORE_COMPARISON = 0.65
_STEPS_TIMED = 3
_REFIT_ROWS = 1000
_REFIT_ROWS_PER_CLASS = 15
_MAX_REFIT_SHARE = 0.25
_MAX_HELD_OUT_SHARE = 0.4
_MAX_COMPARED_ROWS = 2400
_BOOTSTRAP_DRAWS = 200


class _Recipe(NamedTuple):
    depth: float  # the readout's, as a share of the encoder's layers
    trained: float  # the share of the layers up to there that are trained
    rate: float  # the peak learning rate, times the encoder's width


_TEXTS = _Recipe(depth=5 / 6, trained=0.7, rate=0.055)
_IMAGES = _Recipe(depth=1, trained=1 / 3, rate=0.008)


@dataclass(frozen=True, eq=False)
class Tuning:
    """Which encoder to keep, and why. A tuned one needs a new head, on `rows` and `readouts`."""

    reason: str
    weights: TunedWeights | None = None
    rows: Rows | None = None
    readouts: tuple[Readout, ...] = ()


def tune_encoder(
    encoder: Encoder, inputs: Inputs, data: TrainingData, frozen: Validation | None, seed: int
) -> Tuning:
    """Try to beat the frozen model, which has these features and these held-out logits."""
    if len(inputs) < MIN_ROWS or frozen is None:
        return Tuning(f"Kept the frozen encoder: tuning needs at least {MIN_ROWS} rows.")
    recipe = _IMAGES if inputs.kind == "image" else _TEXTS
    readouts = _single_layer_readouts(data, round(recipe.depth * encoder.layers))
    readout = readouts[-1]
    folds = make_folds(data.labels, data.domains, data.groups).of_row
    held_out, unseen = _held_out_rows(folds, frozen), _refit_rows(data)
    layers = math.ceil(recipe.trained * depth_of(readout))
    backbone = open_tuned(encoder, inputs, readout, layers, cache_states=False)
    if backbone.device.type == "cpu":
        backbone.use_eager_attention()  # the fused kernel's backward pass would take a third longer
        backbone.batch_tokens = _CPU_BATCH_TOKENS
    probe_rows = _with_every_class(data.labels, ~held_out, unseen)
    features = joined(data.features, readout, probe_rows)
    head = _fit_head(data, probe_rows, readout, features)
    rate = recipe.rate / data.features[readout[0]].shape[1]
    lengths = _token_counts(encoder, inputs)
    before, after = _batches(lengths, ~unseen, held_out, _epochs(backbone, lengths), seed)
    run = _Run(backbone, _TrainedHead(head, features), data.labels, rate, len(before + after))

    with clear_memory_error():
        log.info(
            "Tuning %d layers on %s rows will take about %s.",
            layers,
            f"{np.sum(~unseen):,}",
            _duration(run.estimate_seconds(before, after, lengths)),
        )
        run.train(before[run.step :])
        comparison = _compare(run, data, frozen, readout, held_out, unseen)
        if not comparison.tuned_wins:
            return Tuning(f"Kept the frozen encoder: {comparison}.")
        run.train(after)
    rows = np.flatnonzero(unseen)
    reason = (
        f"Kept the tuned encoder: {comparison}. Its head was fitted on {len(rows):,} rows that "
        "tuning did not see."
    )
    return Tuning(reason, backbone.tuned(), rows, readouts)


def _single_layer_readouts(data: TrainingData, depth: int) -> tuple[Readout, ...]:
    """Up to the depth that is tuned. A tuned layer gains nothing from those below it."""
    if len(data.readouts) == 1:  # the user's own
        return data.readouts
    depth = max(depth, depth_of(data.default_readout))
    return tuple(
        tuple(tap for tap in readout if tap.layer == depth_of(readout))
        for readout in data.readouts
        if depth_of(readout) <= depth
    )


def _held_out_rows(folds: Codes, frozen: Validation) -> NDArray[np.bool_]:
    """The smallest fold that was scored, and the next if enough rows are left to train on."""
    scored = np.unique(frozen.folds)
    smallest = scored[np.argsort(np.bincount(folds)[scored], kind="stable")]
    two = np.isin(folds, smallest[:2])
    return two if two.mean() <= _MAX_HELD_OUT_SHARE else np.asarray(folds == smallest[0])


def _refit_rows(data: TrainingData) -> NDArray[np.bool_]:
    """The same share of each class, with all their copies. Groups are numbered at random."""
    wanted = max(_REFIT_ROWS, _REFIT_ROWS_PER_CLASS * data.classes)
    share = min(wanted / len(data.labels), _MAX_REFIT_SHARE)
    by_class = (np.sort(data.groups[data.labels == label]) for label in range(data.classes))
    chosen = [groups[: math.ceil(share * len(groups))] for groups in by_class]
    return np.isin(data.groups, np.concatenate(chosen))


def _with_every_class(labels: Codes, chosen: NDArray[np.bool_], spare: NDArray[np.bool_]) -> Rows:
    """The chosen rows, and the spare rows of any class that they lack."""
    return np.flatnonzero(chosen | (spare & ~np.isin(labels, labels[chosen])))


def _fit_head(data: TrainingData, rows: Rows, readout: Readout, matrix: Floats) -> Head:
    """The default method's head for these rows, whose features are `matrix`."""
    features: Features = dict(zip(readout, np.hsplit(matrix, len(readout)), strict=True))
    domains = np.unique(data.domains[rows], return_inverse=True)[1]
    subset = TrainingData(
        features, (readout,), readout, data.labels[rows], domains, data.groups[rows], exact=True
    )
    return Auto().train(subset, 0).stages[-1].head


def _token_counts(encoder: Encoder, inputs: Inputs) -> Codes:
    if inputs.kind == "image":
        return np.full(len(inputs), 256)
    return np.array([len(tokens.ids) for tokens in encoder.tokenize(list(inputs.items))])


def _epochs(backbone: Backbone, lengths: Codes) -> int:
    weights = sum(weight.numel() for weight in backbone.parameters() if weight.requires_grad)
    return int(np.clip(_WORK / weights / lengths.sum(), 1, _MAX_EPOCHS))


def _batches(
    lengths: Codes, trained: NDArray[np.bool_], held_out: NDArray[np.bool_], epochs: int, seed: int
) -> tuple[list[Rows], list[Rows]]:
    """The steps before the comparison, which have no held-out row, and those after it."""
    random = np.random.default_rng(seed)

    def batched(rows: Rows) -> list[Rows]:
        """Rows of like length share a batch, as padding would cost a third of the time."""
        size = _BATCH_ROWS * _BATCHES_SORTED_TOGETHER
        batches: list[Rows] = []
        for start in range(0, len(rows), size):
            block = rows[start : start + size]
            block = block[np.argsort(lengths[block], kind="stable")]
            parts = np.array_split(block, math.ceil(len(block) / _BATCH_ROWS))
            batches += [parts[place] for place in random.permutation(len(parts))]
        return batches

    order = np.concatenate([random.permutation(np.flatnonzero(trained)) for _ in range(epochs)])
    early = np.flatnonzero(~held_out[order])[: round(_STEPS_BEFORE_COMPARISON * len(order))]
    return batched(order[early]), batched(random.permutation(np.delete(order, early)))


class _TrainedHead(nn.Module):
    """A linear head on standardised features, so that one learning rate suits every encoder."""

    def __init__(self, head: Head, features: Floats) -> None:
        super().__init__()
        mean, deviation = features.mean(axis=0), features.std(axis=0) + 1e-6
        self.mean = nn.Buffer(torch.tensor(mean))
        self.deviation = nn.Buffer(torch.tensor(deviation))
        self.weight = nn.Parameter(torch.tensor(head.weight * deviation[:, None]))
        self.bias = nn.Parameter(torch.tensor(head.bias + mean @ head.weight))

    def forward(self, features: Tensor) -> Tensor:
        return ((features - self.mean) / self.deviation) @ self.weight + self.bias


class _Run:
    """AdamW with a linear warm-up and decay. There is no dropout: so few steps do not repay it."""

    def __init__(
        self, backbone: Backbone, head: nn.Module, labels: Codes, rate: float, steps: int
    ) -> None:
        self.step, self._device = 0, backbone.device
        self._backbone, self._head = backbone.eval(), head.to(self._device)
        self._labels = torch.tensor(labels, dtype=torch.int64, device=self._device)
        # Logit adjustment (Menon et al. 2021) keeps the head class-balanced, as it starts.
        self._log_prior = self._labels.bincount().log()
        self._weights = [weight for weight in backbone.parameters() if weight.requires_grad]
        groups = [
            {"params": self._weights, "lr": rate},
            {"params": list(head.parameters()), "lr": rate * _HEAD_RATE_FACTOR},
        ]
        self._optimiser = torch.optim.AdamW(groups, fused=True)
        warm_up = math.ceil(_WARM_UP * steps)
        self._schedule = torch.optim.lr_scheduler.LambdaLR(
            self._optimiser,
            lambda step: min((step + 1) / warm_up, (steps - step) / (steps - warm_up + 1)),
        )

    def estimate_seconds(self, before: list[Rows], after: list[Rows], lengths: Codes) -> float:
        """Take the first few steps, and scale up their time. The very first is slow."""
        timed = before[1 : 1 + _STEPS_TIMED]
        self.train(before[:1])
        start = time.perf_counter()
        self.train(timed)
        seconds_per_token = (time.perf_counter() - start) / lengths[np.concatenate(timed)].sum()
        # A forward pass costs a third of a step.
        scored_rows = min(_MAX_COMPARED_ROWS + 2 * _REFIT_ROWS, len(lengths)) / 3
        tokens = lengths[np.concatenate(before + after)].sum() + scored_rows * lengths.mean()
        return float(seconds_per_token * tokens)

    def train(self, batches: list[Rows]) -> None:
        """Take a step on each."""
        with progress_bar("Tuning", len(batches), "step") as bar:
            for rows in batches:
                with self._mixed_precision():
                    features = self._backbone(self._backbone.prepare(rows, (self.step,)))
                logits = self._head(features) + self._log_prior
                torch.autograd.backward(nn.functional.cross_entropy(logits, self._labels[rows]))
                nn.utils.clip_grad_norm_(self._weights, 1.0)
                self._optimiser.step()
                self._optimiser.zero_grad()
                self._schedule.step()
                self.step += 1
                bar.update()

    def features(self, rows: Rows) -> Floats:
        """As the encoder stands now."""
        with self._mixed_precision():
            return self._backbone.features(rows)

    def _mixed_precision(self) -> torch.autocast:
        """Only where bfloat16 is native: emulated, it is far slower than float32."""
        if self._device.type == "cuda":
            return torch.autocast("cuda", torch.bfloat16, torch.cuda.is_bf16_supported(False))
        native = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
        return torch.autocast("cpu", torch.bfloat16, native and self._device.type == "cpu")


class _Comparison(NamedTuple):
    """Macro-F1 on the held-out folds."""

    frozen: float
    tuned: float
    tuned_wins: bool
    by_domain: bool

    def __str__(self) -> str:
        held_out = "domains" if self.by_domain else "rows"
        scores = (
            f"on held-out source {held_out}, macro-F1 was {self.tuned:.1%} tuned and "
            f"{self.frozen:.1%} frozen"
        )
        unclear = self.tuned > self.frozen and not self.tuned_wins
        return f"{scores}, which is no clear gain" if unclear else scores


def _compare(
    run: _Run,
    data: TrainingData,
    frozen: Validation,
    readout: Readout,
    held_out: NDArray[np.bool_],
    unseen: NDArray[np.bool_],
) -> _Comparison:
    """Tuning wins if it gains more than a standard error, and loses that much on no fold."""
    assert frozen.rows is not None
    places = np.flatnonzero(held_out[frozen.rows])[:_MAX_COMPARED_ROWS]
    head_rows = _with_every_class(data.labels, unseen & ~held_out, unseen)
    head = _fit_head(data, head_rows, readout, run.features(head_rows))
    tuned = head.logits(run.features(frozen.rows[places]))
    labels, folds, logits = frozen.labels[places], frozen.folds[places], frozen.logits[places]
    members = [folds == fold for fold in np.unique(folds)]
    results = [_scores(labels[rows], logits[rows], tuned[rows]) for rows in members]
    before, after, errors = np.transpose(results)
    gains = after - before
    wins = gains.mean() > np.linalg.norm(errors) / len(errors) and all(gains > -errors)
    return _Comparison(before.mean(), after.mean(), bool(wins), frozen.by_domain)


def _scores(labels: Codes, frozen: Logits, tuned: Logits) -> tuple[float, float, float]:
    """The macro-F1 of each, and the bootstrap's standard error of their difference."""
    first, second = frozen.argmax(axis=1), tuned.argmax(axis=1)
    draws = np.random.default_rng(0).integers(len(labels), size=(_BOOTSTRAP_DRAWS, len(labels)))
    gains = [macro_f1(labels[d], second[d]) - macro_f1(labels[d], first[d]) for d in draws]
    return macro_f1(labels, first), macro_f1(labels, second), float(np.std(gains))


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{math.ceil(seconds / 10) * 10} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.0f} hours"
