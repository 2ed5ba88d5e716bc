"""Methods that perturb the inputs or features: Mixup, RSC and SagNet."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from afield.heads.method import Needs
from afield.methods.objective import Objective
from afield.methods.settings import between, positive, powers, setting
from afield.training.layers import sample_beta
from afield.training.model import Optimiser, TrainableModel
from afield.training.sources import Batch


@dataclass(frozen=True, kw_only=True)
class Mixup(Objective):
    """Trains on convex combinations of two domains' rows (Yan et al. 2020).

    It mixes pixels when an image encoder is tuned, and otherwise features. A lone domain is
    mixed with itself.
    """

    alpha: float = positive(0.2, search=powers(10, -1, 1))

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """Each domain meets the next in a random cycle."""
        cycle = torch.randperm(batch.sources)
        following = cycle.roll(-1)[cycle.argsort()]
        partners = batch.by_domain(torch.arange(len(batch.labels)))[following].roll(1, 1).flatten()
        ratios = sample_beta(self.alpha, batch.sources).to(batch.labels.device)[batch.domains]
        logits = model.head(model.embed_mixed(batch.inputs, partners, ratios))
        own, other = (
            cross_entropy(logits, labels, reduction="none")
            for labels in (batch.labels, batch.labels[partners])
        )
        return other.lerp(own, ratios).mean()


@dataclass(frozen=True, kw_only=True)
class RSC(Objective):
    """Masks the features with the largest gradients (Huang et al. 2020).

    As in DomainBed, it masks pooled features; the original also masks places in feature maps.
    """

    feature_share: float = setting(1 / 3, most=1, search=between(0, 0.5))
    row_share: float = setting(1 / 3, most=1, search=between(0, 0.5))

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """The risk without those features."""
        features = model.embed(batch.inputs)
        mask = self.mask(model.head, features, batch.labels)
        return batch.risk(model.head(features.masked_fill(mask, 0)))

    @torch.no_grad()
    def mask(self, head: nn.Linear, features: Tensor, labels: Tensor) -> Tensor:
        """Each row's most salient features, in the rows whose confidence then falls most."""
        # The gradient of the true class's logit is that class's weights.
        salient = _largest(head.weight, self.feature_share)[labels]
        before, after = (
            head(rows).softmax(dim=1).gather(1, labels[:, None])[:, 0]
            for rows in (features, features.masked_fill(salient, 0))
        )
        return salient & _largest(before - after, self.row_share)[:, None]


def _largest(values: Tensor, share: float) -> Tensor:
    return values >= values.quantile(1 - share, dim=-1, keepdim=True)


@dataclass(frozen=True, kw_only=True)
class SagNet(Objective):
    """SagNet (Nam et al. 2021) in DomainBed's form: a row's style is its features' mean and spread.

    The original restyles the channels of feature maps inside the network.
    """

    needs: ClassVar[Needs] = Needs(adapter=True)

    penalty: float = setting(0.1, search=powers(10, -2, 1))

    def build(self, model: TrainableModel) -> None:
        """Add a head that classifies by style alone."""
        model.style_head = nn.Linear(model.width, model.classes)

    def update(self, model: TrainableModel, batch: Batch, optimiser: Optimiser) -> None:
        """Train the content head, then the style head, then the features against the latter."""
        features, count = model.embed(batch.inputs), len(batch.labels)
        ratios = torch.rand(count, 1).to(features)
        restyled = restyle(features, features[torch.randperm(count)], ratios)
        optimiser.minimise(batch.risk(model.head(restyled)))

        def style_only(features: Tensor) -> Tensor:
            return restyle(features[torch.randperm(count)].detach(), features, 1.0)

        optimiser.minimise(batch.risk(model.style_head(style_only(features.detach()))))
        style_logits = model.style_head(style_only(model.embed(batch.inputs)))
        confusion = -style_logits.log_softmax(dim=1).mean()
        optimiser.minimise(self.penalty * confusion, model.encoder, model.adapter)


def restyle(rows: Tensor, others: Tensor, share: Tensor | float) -> Tensor:
    """The rows' content, in a style that is this share of the way to the others'."""
    variance, mean = torch.var_mean(rows, dim=1, keepdim=True, correction=0)
    other_variance, other_mean = torch.var_mean(others, dim=1, keepdim=True, correction=0)
    content = (rows - mean) / (variance + 1e-5).sqrt()
    deviation = (variance.lerp(other_variance, share) + 1e-5).sqrt()
    return content * deviation + mean.lerp(other_mean, share)
