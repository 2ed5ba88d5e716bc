"""Methods that read a summary of the row's domain. For a new domain, `adapt` computes it."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from afield.heads.head import Stage
from afield.heads.method import Needs
from afield.heads.network import Context
from afield.methods.objective import Objective
from afield.methods.settings import one_of, powers, setting
from afield.training.baselines.alignment import CORAL
from afield.training.layers import as_array, mlp
from afield.training.model import ADAPTER_WIDTH, TrainableModel
from afield.training.sources import Batch

_CONTEXT_WIDTH = 128


@dataclass(frozen=True, kw_only=True)
class MTL(Objective):
    """Marginal transfer learning (Blanchard et al. 2021): the head also reads the domain's mean.

    DomainBed overwrites that mean with noise, evidently by mistake; we use the real one.
    """

    needs: ClassVar[Needs] = Needs(reads_target=True)

    freshness: float = setting(0.99, most=1, search=one_of(0.5, 0.9, 0.99, 1))

    def build(self, model: TrainableModel) -> None:
        """Keep a moving mean of each domain."""
        model.join = nn.Linear(model.width, model.classes, bias=False)
        model.register_buffer("means", torch.zeros(model.domains, model.width))

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """The sum of the domains' risks."""
        features = model.embed(batch.inputs)
        means = model.means.lerp(batch.by_domain(features).mean(dim=1), self.freshness)
        model.means = means.detach()
        return batch.risks(model.head(features) + model.join(means)[batch.domains]).sum()

    def freeze(self, model: TrainableModel) -> Stage:
        """The mean joins the head's bias."""
        stage = super().freeze(model)
        return _with_context(stage, model, model.adapter, into=len(stage.adapter))


@dataclass(frozen=True, kw_only=True)
class ARM(Objective):
    """Adaptive risk minimisation (Zhang et al. 2021), on features.

    The original gives a network its context as one more channel of each image. Here a small
    network's mean over the domain's features joins a hidden layer. Unlike DomainBed, we train it.
    """

    needs: ClassVar[Needs] = Needs(reads_target=True)

    def build(self, model: TrainableModel) -> None:
        """There is always a hidden layer, also above a tuned encoder."""
        given, model.width = model.encoder.width, self.adapter_width or ADAPTER_WIDTH
        hidden = nn.Linear(given, model.width)
        model.adapter = nn.Sequential(hidden, nn.ReLU(), nn.Dropout(self.dropout))
        model.head = nn.Linear(model.width, model.classes)
        model.summarise = mlp(given, _CONTEXT_WIDTH, _CONTEXT_WIDTH)
        model.join = nn.Linear(_CONTEXT_WIDTH, model.width, bias=False)

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """The risk, with each domain's rows as a group."""
        given = model.encoder(batch.inputs)
        return batch.risk(model.head(_hidden(model, batch, given, model.summarise(given))))

    def freeze(self, model: TrainableModel) -> Stage:
        """The context joins the hidden layer's bias."""
        return _with_context(super().freeze(model), model, model.summarise, into=0)


@dataclass(frozen=True, kw_only=True)
class DACORAL(ARM):
    """Domain-adaptive CORAL (Dubey et al. 2021). Only its outline could be checked.

    During `warm_up`, a share of the run, the summary learns to tell the domains apart as a
    prototypical network. Then it is fixed, and CORAL acts on the hidden layer that reads it.
    """

    name: ClassVar[str] = "da-coral"
    needs: ClassVar[Needs] = Needs(sources=2, reads_target=True)

    penalty: float = setting(1.0, search=powers(10, -1, 1))
    warm_up: float = setting(0.2, most=0.9)

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """In the warm-up, half of each domain's rows are the support set, and the rest queries."""
        given = model.encoder(batch.inputs)
        if batch.step < self.warm_up_steps(model.steps):
            summaries = batch.by_domain(model.summarise(given.detach()))
            prototypes, queries = summaries[:, ::2].mean(dim=1), summaries[:, 1::2].flatten(0, 1)
            distances = (queries[:, None] - prototypes).square().sum(dim=2)
            return cross_entropy(-distances, batch.by_domain(batch.domains)[:, 1::2].flatten())
        with torch.no_grad():
            summaries = model.summarise(given)
        hidden = _hidden(model, batch, given, summaries)
        distance = CORAL.distance(batch.by_domain(hidden))
        return batch.risk(model.head(hidden)) + self.penalty * distance

    def warm_up_steps(self, steps: int) -> int:
        """The head is not trained before these have passed."""
        return int(self.warm_up * steps)


def _hidden(model: TrainableModel, batch: Batch, given: Tensor, summaries: Tensor) -> Tensor:
    context = model.join(batch.by_domain(summaries).mean(dim=1))[batch.domains]
    hidden: Tensor = model.adapter[1:](model.adapter[0](given) + context)
    return hidden


def _with_context(stage: Stage, model: TrainableModel, summarise: nn.Module, into: int) -> Stage:
    usual = summarise(model.sources.sample().inputs).mean(dim=0)
    context = Context(model.layers(summarise), as_array(model.join.weight.T), as_array(usual), into)
    return replace(stage.add_bias(into, context.source_mean @ context.weight), context=context)
