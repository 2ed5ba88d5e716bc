"""Supervised contrastive methods, whose positives are of the row's own class."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss, normalize

from afield.methods.objective import Objective
from afield.methods.settings import one_of, positive, setting
from afield.training.layers import L2Normalize, Queue, mlp, sample_beta
from afield.training.model import ADAPTER_WIDTH, TrainableModel
from afield.training.sources import Batch

_MASKED = -1e9


@dataclass(frozen=True, kw_only=True)
class PCL(Objective):
    """Proxy-based contrastive learning (Yao et al. 2022), with the widths that it uses for PACS."""

    dropout: float = setting(0.25, most=0.95, search=one_of(0, 0.1, 0.5))
    scale: float = positive(12.0)

    def build(self, model: TrainableModel) -> None:
        """Its own embedding network takes the adapter's place."""
        width = model.width = self.adapter_width or ADAPTER_WIDTH
        model.adapter = mlp(model.encoder.width, 2 * width, width, normalise=True)
        model.adapter.insert(-1, nn.Dropout(self.dropout))
        model.head = nn.Linear(width, model.classes, bias=False)
        model.project = nn.Linear(width, width)
        model.project_proxies = nn.Linear(width, width, bias=False)

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """The risk and the contrast."""
        features = model.embed(batch.inputs)
        proxies = model.project_proxies(model.head.weight)
        contrast = self.contrast(
            normalize(model.project(features)), normalize(proxies), batch.labels
        )
        return batch.risk(model.head(features)) + contrast

    def contrast(self, rows: Tensor, proxies: Tensor, labels: Tensor) -> Tensor:
        """A row must be nearer to its class's proxy than to similar rows of other classes."""
        similarity = rows @ rows.T
        negatives = similarity.masked_fill((labels[:, None] == labels) | (similarity <= 0), _MASKED)
        own = (rows * proxies[labels]).sum(dim=1, keepdim=True)
        return -(self.scale * torch.cat([own, negatives], dim=1)).log_softmax(dim=1)[:, 0].mean()


@dataclass(frozen=True, kw_only=True)
class MSCL(Objective):
    """Memory-based supervised contrastive learning (Tan et al. 2022)."""

    dropout: float = setting(0.1, most=0.95, search=one_of(0, 0.1, 0.5))
    temperature: float = positive(0.2)
    memory: int = setting(128, least=1, most=100_000)

    def build(self, model: TrainableModel) -> None:
        """Its own projection takes the adapter's place."""
        width = model.width = self.adapter_width or ADAPTER_WIDTH
        project = nn.Linear(model.encoder.width, width)
        model.adapter = nn.Sequential(nn.Dropout(self.dropout), nn.Tanh(), project, L2Normalize())
        model.head = nn.Linear(width, model.classes)
        model.past_rows, model.past_labels = Queue(self.memory, width), Queue(self.memory)

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """The risk and the contrast. The batch joins the memory afterwards."""
        rows = model.embed(batch.inputs)
        contrast = self.contrast(rows, batch.labels, model.past_rows(), model.past_labels())
        model.past_rows.add(rows)
        model.past_labels.add(batch.labels)
        return batch.risk(model.head(rows)) + contrast

    def contrast(self, rows: Tensor, labels: Tensor, past: Tensor, past_labels: Tensor) -> Tensor:
        """The supervised contrastive loss, over the rest of the batch and the memory."""
        similarity = rows @ torch.cat([rows.detach(), past]).T / self.temperature
        itself = torch.eye(*similarity.shape, dtype=torch.bool, device=rows.device)
        positives = (labels[:, None] == torch.cat([labels, past_labels])) & ~itself
        log_probabilities = similarity.masked_fill(itself, _MASKED).log_softmax(dim=1) * positives
        each = log_probabilities.sum(dim=1) / positives.sum(dim=1).clamp(min=1)
        return -self.temperature * each.sum() / positives.any(dim=1).sum().clamp(min=1)


_FEATURE_WEIGHT = 0.3


@dataclass(frozen=True, kw_only=True)
class SelfReg(Objective):
    """Draws each row's features and logits toward those of its class (Kim et al. 2021).

    DomainBed leaves the projection out of the optimiser; we train it.
    """

    def build(self, model: TrainableModel) -> None:
        """Add the projection, at DomainBed's widths."""
        width = model.width
        hidden = width if width == 2048 else 2 * width
        model.project = mlp(width, hidden, hidden, width, normalise=True)
        model.project.append(nn.BatchNorm1d(width))

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """The risk, and the distance to one row of the same class and to a mixture of two."""
        features = model.embed(batch.inputs)
        logits, projected = model.head(features), model.project(features)
        first, second = same_class_shuffle(batch.labels), same_class_shuffle(batch.labels)
        share = float(sample_beta(0.5))

        def mixed(rows: Tensor, ratio: float) -> Tensor:
            return rows[second].lerp(rows[first], ratio)

        def distance(ratio: float) -> Tensor:
            of_features = mse_loss(features, mixed(projected, ratio))
            return mse_loss(logits, mixed(logits, ratio)) + _FEATURE_WEIGHT * of_features

        risk = batch.risk(logits)
        return risk + risk.detach().clamp(max=1) * distance(share).lerp(distance(1), share)


def same_class_shuffle(labels: Tensor) -> Tensor:
    """A shuffle of the rows within each class."""
    order = torch.randperm(len(labels), device=labels.device)
    return order[labels[order].argsort(stable=True)][labels.argsort(stable=True).argsort()]
