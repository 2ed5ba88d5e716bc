"""Methods that ask two views of an input to agree: EAGLE, SwAV and DomCLP."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize, one_hot

from afield.heads.method import Needs
from afield.methods.objective import Objective
from afield.methods.settings import positive, setting
from afield.training.layers import mlp, reverse_gradient, sample_beta
from afield.training.model import TrainableModel
from afield.training.sources import Batch

_PROJECTION_WIDTH = 128


@dataclass(frozen=True, kw_only=True)
class EAGLE(Objective):
    """Contrastive and domain-adversarial training (Bhattacharjee et al. 2024).

    Its second view of a text drops words, where the original swaps in synonyms.
    """

    needs: ClassVar[Needs] = Needs(views=True, adapter=True)

    penalty: float = setting(0.5)
    temperature: float = positive(0.5)
    reversal: float = setting(0.02)

    def build(self, model: TrainableModel) -> None:
        """Add a projection and a linear critic."""
        model.project = mlp(model.width, model.width, 300)
        model.critic = nn.Linear(model.width, model.domains)

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """The risk on both views, their contrast, and the critic's loss."""
        features = embed_views(model, batch)
        domain_logits = model.critic(reverse_gradient(features[: len(batch.labels)], self.reversal))
        return (
            cross_entropy(model.head(features), batch.labels.repeat(2))
            + self.penalty * nt_xent(normalize(model.project(features)), self.temperature)
            + cross_entropy(domain_logits, batch.domains)
        )


@dataclass(frozen=True, kw_only=True)
class SwAV(Objective):
    """Swapped assignments between views (Caron et al. 2020), added to the risk.

    The original is for images and has no labels. It has 3,000 prototypes, which it holds still at
    first, and a queue for small batches; we have neither the pause nor the queue.
    """

    needs: ClassVar[Needs] = Needs(views=True, adapter=True)

    penalty: float = setting(1.0)
    prototypes: int = setting(30, least=2, most=100_000)
    temperature: float = positive(0.1)

    def build(self, model: TrainableModel) -> None:
        """Add a projection and the prototypes."""
        model.project = mlp(model.width, model.width, _PROJECTION_WIDTH)
        model.prototypes = nn.Parameter(normalize(torch.randn(self.prototypes, _PROJECTION_WIDTH)))

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """Each view predicts the other's assignment."""
        features = embed_views(model, batch)
        similarity = normalize(model.project(features)) @ normalize(model.prototypes).T
        codes = torch.cat([sinkhorn(view) for view in similarity.chunk(2)[::-1]])
        swapped = cross_entropy(similarity / self.temperature, codes)
        return batch.risk(model.head(features[: len(batch.labels)])) + self.penalty * swapped


def embed_views(model: TrainableModel, batch: Batch) -> Tensor:
    """The rows' features, then those of their second views."""
    return model.embed(torch.cat([batch.inputs, batch.second_view]))


def nt_xent(views: Tensor, temperature: float, groups: Tensor | None = None) -> Tensor:
    """SimCLR's loss. A view's negatives are all other views, or those of its group."""
    places = torch.arange(len(views), device=views.device)
    excluded = places[:, None] == places
    if groups is not None:
        excluded |= groups[:, None] != groups
    similarity = (views @ views.T / temperature).masked_fill(excluded, -torch.inf)
    return cross_entropy(similarity, places.roll(len(views) // 2))


@torch.no_grad()
def sinkhorn(similarity: Tensor, iterations: int = 3) -> Tensor:
    """Soft assignments of the rows that use all prototypes equally."""
    codes = (similarity / 0.05).exp()
    for _ in range(iterations):
        codes = codes / codes.sum(dim=0)
        codes = codes / codes.sum(dim=1, keepdim=True)
    return codes


_CLUSTERS_PER_CLASS = (1, 2, 4)
_MAX_CLUSTERS = 64
_KMEANS_ITERATIONS = 8
_MIN_STEPS_BETWEEN = 25


@dataclass(frozen=True, kw_only=True)
class DomCLP(Objective):
    """DomCLP (Lee et al. 2025), added to the risk. The original is for images and has no labels.

    Each epoch clusters a sample of each domain rather than all of it, and a row belongs to the
    nearest centre. A view is not its own negative, as it is in the authors' code.
    """

    needs: ClassVar[Needs] = Needs(views=True, adapter=True)

    penalty: float = setting(1.0)
    temperature: float = positive(0.07)

    def build(self, model: TrainableModel) -> None:
        """Add a projection and three clusterings."""
        model.project = mlp(model.width, model.width, _PROJECTION_WIDTH)
        counts = [min(each * model.classes, _MAX_CLUSTERS) for each in _CLUSTERS_PER_CLASS]
        model.clusterings = nn.ModuleList(_Clusters(model.domains, count) for count in counts)

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """The risk, the contrast within each domain, and the two losses on the clusters."""
        if batch.step % max(model.sources.steps_per_epoch, _MIN_STEPS_BETWEEN) == 0:
            self._cluster(model)
        count, features = len(batch.labels), embed_views(model, batch)
        views = normalize(model.project(features))
        extra = nt_xent(views, self.temperature, batch.domains.repeat(2))
        partners, shares = torch.randperm(count), sample_beta(4, count).to(views)
        shares = shares.maximum(1 - shares)
        mixed = normalize(model.project(model.embed_mixed(batch.inputs, partners, shares)))
        for clusters in model.clusterings:
            prototype_loss, own = clusters(batch.by_domain(views[:count]))
            mixed_centres = normalize(own[partners].lerp(own, shares[:, None]))
            mixup_loss = -(mixed * mixed_centres).sum(dim=1).mean()
            extra = extra + (prototype_loss + mixup_loss) / len(model.clusterings)
        return batch.risk(model.head(features[:count])) + self.penalty * extra

    @torch.no_grad()
    def _cluster(self, model: TrainableModel) -> None:
        sample = model.sources.sample()
        rows = sample.by_domain(normalize(model.project(model.adapter(sample.inputs))))
        for clusters in model.clusterings:
            clusters.fit(rows)


class _Clusters(nn.Module):
    """K-means on the unit sphere, in every domain at once: rows are domains x rows x width."""

    centres: Tensor
    temperatures: Tensor

    def __init__(self, domains: int, count: int) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(domains, count, _PROJECTION_WIDTH))
        self.register_buffer("temperatures", torch.ones(domains, count))

    def fit(self, rows: Tensor) -> None:
        count = self.centres.shape[1]
        centres = rows[:, torch.arange(count) % rows.shape[1]]
        for _ in range(_KMEANS_ITERATIONS):
            members = one_hot((rows @ centres.mT).argmax(dim=2), count).to(rows)
            centres = normalize(members.mT @ rows + 1e-3 * centres, dim=2)  # an empty one stays
        sizes = members.sum(dim=1)
        distances = (torch.cdist(rows, centres) * members).sum(dim=1) / sizes.clamp(min=1)
        spreads = distances / (sizes + 10).log()
        spreads = spreads.where(sizes > 1, spreads.amax(dim=1, keepdim=True)) + 1e-4
        low, high = spreads.quantile(rows.new_tensor([0.1, 0.9]), dim=1, keepdim=True)
        spreads = spreads.clamp(low, high)
        self.centres, self.temperatures = centres, 0.2 * spreads / spreads.mean(dim=1, keepdim=True)

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The cross-entropy of each row's nearest centre, and those centres."""
        similarity = rows @ self.centres.mT
        nearest = similarity.argmax(dim=2)
        logits = similarity / self.temperatures[:, None]
        loss = cross_entropy(logits.flatten(0, 1), nearest.flatten())
        return loss, self.centres.take_along_dim(nearest[..., None], dim=1).flatten(0, 1)
