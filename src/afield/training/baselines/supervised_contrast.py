"""Contrastive losses whose positives are of the row's own class."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from afield.methods.objective import Objective
from afield.methods.settings import one_of, positive, setting
from afield.training.model import USUAL_WIDTH, TrainableModel
from afield.training.parts import Queue, Unit, mlp, unit
from afield.training.sources import Batch

_EXCLUDED = -1e9


@dataclass(frozen=True, kw_only=True)
class PCL(Objective):
    """Proxy-based contrastive learning (Yao et al. 2022), with the widths that it uses for PACS."""

    dropout: float = setting(0.25, most=0.95, search=one_of(0, 0.1, 0.5))
    scale: float = positive(12.0)

    def build(self, model: TrainableModel) -> None:
        """Its own embedding network takes the adapter's place."""
        width = model.width = self.adapter_width or USUAL_WIDTH
        model.adapter = mlp(model.encoder.width, 2 * width, width, normalise=True)
        model.adapter.insert(-1, nn.Dropout(self.dropout))
        model.head = nn.Linear(width, model.classes, bias=False)
        model.project = nn.Linear(width, width)
        model.project_proxies = nn.Linear(width, width, bias=False)

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """The risk and the contrast."""
        features = model.embed(batch.inputs)
        proxies = model.project_proxies(model.head.weight)
        contrast = self.contrast(unit(model.project(features)), unit(proxies), batch.labels)
        return batch.risk(model.head(features)) + contrast

    def contrast(self, rows: Tensor, proxies: Tensor, labels: Tensor) -> Tensor:
        """A row must be nearer to its class's proxy than to like rows of other classes."""
        likeness = rows @ rows.T
        rivals = likeness.masked_fill((labels[:, None] == labels) | (likeness <= 0), _EXCLUDED)
        own = (rows * proxies[labels]).sum(dim=1, keepdim=True)
        return -(self.scale * torch.cat([own, rivals], dim=1)).log_softmax(dim=1)[:, 0].mean()


@dataclass(frozen=True, kw_only=True)
class MSCL(Objective):
    """Memory-based supervised contrastive learning (Tan et al. 2022)."""

    dropout: float = setting(0.1, most=0.95, search=one_of(0, 0.1, 0.5))
    temperature: float = positive(0.2)
    memory: int = setting(128, least=1, most=100_000)

    def build(self, model: TrainableModel) -> None:
        """Its own projection takes the adapter's place."""
        width = model.width = self.adapter_width or USUAL_WIDTH
        project = nn.Linear(model.encoder.width, width)
        model.adapter = nn.Sequential(nn.Dropout(self.dropout), nn.Tanh(), project, Unit())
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
        """Each row picks its classmates from the rest of the batch and the memory."""
        likeness = rows @ torch.cat([rows.detach(), past]).T / self.temperature
        itself = torch.eye(*likeness.shape, dtype=torch.bool, device=rows.device)
        mates = (labels[:, None] == torch.cat([labels, past_labels])) & ~itself
        picked = likeness.masked_fill(itself, _EXCLUDED).log_softmax(dim=1) * mates
        each = picked.sum(dim=1) / mates.sum(dim=1).clamp(min=1)
        return -self.temperature * each.sum() / mates.any(dim=1).sum().clamp(min=1)
