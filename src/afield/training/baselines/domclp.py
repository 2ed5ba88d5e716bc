"""Domain-wise contrastive learning with prototype mixup."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from afield.heads.method import Needs
from afield.methods.objective import Objective
from afield.methods.settings import positive, setting
from afield.training.baselines.two_views import PROJECTED_WIDTH, embed_views, view_contrast
from afield.training.model import TrainableModel
from afield.training.parts import beta, mlp, unit
from afield.training.sources import Batch

_CLUSTERS_A_CLASS = (1, 2, 4)
_MOST_CLUSTERS = 64
_ROUNDS = 8
_LEAST_STEPS_BETWEEN = 25


@dataclass(frozen=True, kw_only=True)
class DomCLP(Objective):
    """DomCLP (Lee et al. 2025), added to the risk. The original is for images and has no labels.

    Each epoch clusters a sample of each domain rather than all of it, and a row belongs to the
    nearest centre. A view is not its own rival, as it is in the authors' code.
    """

    needs: ClassVar[Needs] = Needs(views=True, adapter=True)

    penalty: float = setting(1.0)
    temperature: float = positive(0.07)

    def build(self, model: TrainableModel) -> None:
        """Add a projection and three clusterings."""
        model.project = mlp(model.width, model.width, PROJECTED_WIDTH)
        counts = [min(each * model.classes, _MOST_CLUSTERS) for each in _CLUSTERS_A_CLASS]
        model.clusterings = nn.ModuleList(_Clusters(model.domains, count) for count in counts)

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """The risk, the contrast within each domain, and the two losses on the clusters."""
        if batch.step % max(model.sources.steps_an_epoch, _LEAST_STEPS_BETWEEN) == 0:
            self._cluster(model)
        count, features = len(batch.labels), embed_views(model, batch)
        views = unit(model.project(features))
        extra = view_contrast(views, self.temperature, batch.domains.repeat(2))
        partners, shares = torch.randperm(count), beta(4, count).to(views)
        shares = shares.maximum(1 - shares)
        mixed = unit(model.project(model.embed_mixed(batch.inputs, partners, shares)))
        for clusters in model.clusterings:
            picking, own = clusters(batch.by_domain(views[:count]))
            blends = unit(own[partners].lerp(own, shares[:, None]))
            extra = extra + (picking - (mixed * blends).sum(dim=1).mean()) / len(model.clusterings)
        return batch.risk(model.head(features[:count])) + self.penalty * extra

    @torch.no_grad()
    def _cluster(self, model: TrainableModel) -> None:
        sample = model.sources.sample()
        rows = sample.by_domain(unit(model.project(model.adapter(sample.inputs))))
        for clusters in model.clusterings:
            clusters.fit(rows)


class _Clusters(nn.Module):
    """K-means on the unit sphere, in every domain at once: rows are domains x rows x width."""

    centres: Tensor
    spreads: Tensor

    def __init__(self, domains: int, count: int) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(domains, count, PROJECTED_WIDTH))
        self.register_buffer("spreads", torch.ones(domains, count))

    def fit(self, rows: Tensor) -> None:
        count = self.centres.shape[1]
        centres = rows[:, torch.arange(count) % rows.shape[1]]
        for _ in range(_ROUNDS):
            members = one_hot((rows @ centres.mT).argmax(dim=2), count).to(rows)
            centres = unit(members.mT @ rows + 1e-3 * centres)  # an empty cluster stays put
        sizes = members.sum(dim=1)
        distances = (torch.cdist(rows, centres) * members).sum(dim=1) / sizes.clamp(min=1)
        spreads = distances / (sizes + 10).log()
        spreads = spreads.where(sizes > 1, spreads.amax(dim=1, keepdim=True)) + 1e-4
        low, high = spreads.quantile(rows.new_tensor([0.1, 0.9]), dim=1, keepdim=True)
        spreads = spreads.clamp(low, high)
        self.centres, self.spreads = centres, 0.2 * spreads / spreads.mean(dim=1, keepdim=True)

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The loss of picking one's own centre, and those centres."""
        likeness = rows @ self.centres.mT
        nearest = likeness.argmax(dim=2)
        loss = cross_entropy((likeness / self.spreads[:, None]).flatten(0, 1), nearest.flatten())
        return loss, self.centres.take_along_dim(nearest[..., None], dim=1).flatten(0, 1)
