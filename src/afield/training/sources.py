"""The rows that a run trains on, and the batch of each step."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from afield.encoders.readout import Floats, joined
from afield.errors import AfieldError
from afield.heads.method import TrainingData
from afield.io.classes import Codes
from afield.training.backbones.backbone import Backbone, Rows

_MAX_LEFT_OUT = 3
_SAMPLE_DURING_RUN = 256
_FINAL_SAMPLE = 30_000  # over all domains


@dataclass(frozen=True)
class Batch:
    """As many rows of each source domain, one domain after another.

    `inputs` and `second_view` mean something to the model alone. `step` counts from 0.
    """

    inputs: Tensor
    views: Tensor | None
    labels: Tensor
    domains: Tensor
    sources: int
    step: int

    @property
    def second_view(self) -> Tensor:
        """Another view of each input."""
        if self.views is None:
            raise AfieldError("For a second view, give the method needs = Needs(views=True).")
        return self.views

    def by_domain(self, rows: Tensor) -> Tensor:
        """From rows x ... to domains x rows x ..."""
        return rows.reshape(self.sources, -1, *rows.shape[1:])

    def risk(self, logits: Tensor) -> Tensor:
        """The mean cross-entropy."""
        return cross_entropy(logits, self.labels)

    def risks(self, logits: Tensor) -> Tensor:
        """The mean cross-entropy of each domain."""
        return self.by_domain(cross_entropy(logits, self.labels, reduction="none")).mean(dim=1)

    def of(self, domains: Sequence[int]) -> "Batch":
        """The rows of these domains."""
        chosen = self._map(lambda rows: self.by_domain(rows)[list(domains)].flatten(0, 1))
        return replace(chosen, sources=len(domains))

    def to(self, device: torch.device) -> "Batch":
        """The batch on a device."""
        return self._map(lambda rows: rows.to(device))

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        parts: dict[str, Any] = {k: change(v) for k, v in vars(self).items() if torch.is_tensor(v)}
        return replace(self, **parts)


class Sources:
    """Draws each step's batch from the step's number alone, so that a run can resume anywhere."""

    def __init__(
        self, backbone: Backbone, labels: Codes, domains: Sequence[Rows], size: int, seed: int
    ) -> None:
        self.backbone, self.labels, self.domains = backbone, labels, domains
        self.batch_size, self._seed = size, seed
        self._orders: dict[int, tuple[int, Rows]] = {}
        self._final: Floats | None = None

    def draw(self, step: int, *, views: bool) -> Batch:
        """A step's batch, on the CPU. A lone domain's last batch of an epoch may be short."""
        rows = np.concatenate([self._rows(number, step) for number in range(len(self.domains))])
        inputs = self.backbone.prepare(rows, (self._seed, step))
        second = self.backbone.prepare(rows, (self._seed, step), second=True) if views else None
        return self._batch(rows, inputs, second, step)

    def sample(self) -> Batch:
        """Some rows of each domain, with the encoder's present features as their `inputs`."""
        count = len(self.domains)
        most = _SAMPLE_DURING_RUN if self._final is None else _FINAL_SAMPLE // count
        each = min(most, max(map(len, self.domains)))
        random = np.random.default_rng(self._seed)
        rows = np.concatenate([np.resize(random.permutation(own), each) for own in self.domains])
        features = self.backbone.features(rows) if self._final is None else self._final[rows]
        inputs = self.backbone.standardised(features)
        return self._batch(rows, inputs, None, 0).to(self.backbone.device)

    def finish(self, features: Floats) -> None:
        """Take every row's final features, from which samples can be large."""
        self._final = features

    @property
    def steps_per_epoch(self) -> int:
        """How many steps read as many rows as there are."""
        return -(-sum(map(len, self.domains)) // (self.batch_size * len(self.domains)))

    def _rows(self, domain: int, step: int) -> Rows:
        own = self.domains[domain]
        steps = -(-len(own) // self.batch_size)
        epoch, place = divmod(step, steps)
        if self._orders.get(domain, (None,))[0] != epoch:
            order = np.random.default_rng([self._seed, domain, epoch]).permutation(own)
            alone = len(self.domains) == 1 and len(own) % self.batch_size > 1
            self._orders[domain] = (
                epoch,
                order if alone else np.resize(order, steps * self.batch_size),
            )
        return self._orders[domain][1][place * self.batch_size : (place + 1) * self.batch_size]

    def _batch(self, rows: Rows, inputs: Tensor, second: Tensor | None, step: int) -> Batch:
        count = len(self.domains)
        labels = torch.tensor(self.labels[rows], dtype=torch.int64)
        domains = torch.arange(count).repeat_interleave(len(rows) // count)
        return Batch(inputs, second, labels, domains, count, step)


def hold_out(data: TrainingData, share: float, limit: int | None, seed: int) -> NDArray[np.bool_]:
    """A random share of each domain. Duplicates stay together; every class and domain trains."""
    draws = np.random.default_rng(seed).random(data.groups.max() + 1)[data.groups]
    held = np.zeros(len(draws), dtype=bool)
    for rows in (np.flatnonzero(data.domains == domain) for domain in np.unique(data.domains)):
        count = min(int(share * len(rows)), limit or len(rows))
        held[rows] = draws[rows] < np.partition(draws[rows], count)[count]
    held &= np.isin(data.labels, data.labels[~held])
    return ~np.isin(data.groups, data.groups[~held])


def left_out_domains(data: TrainingData) -> Iterator[tuple[TrainingData, Floats, Codes]]:
    """A few times: all sources but one, and that one's features and labels. Two must remain.

    A tuned encoder is read as it was pretrained, so that these folds cost little beside its run.
    """
    count, readout = data.domains.max() + 1, data.default_readout
    if count < 3:
        return
    every = np.arange(len(data.labels))
    features = data.backbone.features(every) if data.backbone else joined(data.features, readout)
    for domain in np.argsort(-np.bincount(data.domains), kind="stable")[:_MAX_LEFT_OUT]:
        rest = data.domains != domain
        unseen = ~np.isin(data.groups, data.groups[rest]) & np.isin(data.labels, data.labels[rest])
        if not unseen.any():
            continue
        fold = TrainingData(
            features={readout[0]: features[rest]},
            readouts=(readout[:1],),
            default_readout=readout[:1],
            labels=data.labels[rest],
            domains=np.unique(data.domains[rest], return_inverse=True)[1],
            groups=data.groups[rest],
            exact=data.exact,
        )
        yield fold, features[unseen], data.labels[unseen]
