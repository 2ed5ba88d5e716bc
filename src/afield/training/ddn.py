"""DDN: an expert for each source domain, gated by a row's cosine with the domain's prototype."""

import copy
import logging
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize, one_hot, softplus

from afield.heads.head import Experts, Head, Stage
from afield.heads.method import Trained, TrainingData
from afield.methods.objective import Objective
from afield.methods.settings import one_of, positive, setting
from afield.training.layers import Queue, as_array, mlp, to_numpy_layers
from afield.training.model import TrainableModel
from afield.training.sources import Batch, left_out_domains
from afield.training.trainer import train
from afield.training.validation import validation_score

log = logging.getLogger(__name__)

_WARM_UPS = (0.5, 0.9, 0.0)  # Of equal scores, and with under three sources, the first wins.
_GATINGS: tuple[Any, ...] = ("stored", "projected")
_BANK_SIZE = 1024
_PROXY_SCALE, _PROXY_MARGIN = 32, 0.1


@dataclass(frozen=True, kw_only=True)
class DDN(Objective):
    """The Domain Disentanglement Network, with its ablations as settings.

    Zhang, Chen, Li, Huang and Zhang, "Aggregation of Disentanglement: Reconsidering Domain
    Variations in Domain Generalization".

    The paper leaves two things open, and unless they are set, held-out source domains decide them.
    `gating`: a test row is compared with prototypes that were stored from the sources, or with its
    own projections. `warm_up`: the share of the run that is ERM, before the experts part.
    """

    penalty: float = setting(1.0, search=one_of(1, 5, 10, 20, 30))
    contrast: Literal["dpcl", "none", "proxy-anchor", "memory-bank"] = "dpcl"
    shared_classifier: bool = False
    gating: Literal["auto", "stored", "projected"] = "auto"
    warm_up: float | None = setting(None, most=0.9)
    projection_width: int | None = setting(None, least=1, most=16_384)
    temperature: float | None = positive(None)  # of the contrast; the paper's is 1 / batch size
    weight_temperature: float | None = setting(None, least=1e-6)  # if not the contrast's

    def train(self, data: TrainingData, seed: int) -> Trained:
        """Decide what is open, then train on all sources."""
        warm_up, gating = self._selected(data, seed)
        return train(replace(self, warm_up=warm_up, gating=gating), data, seed)

    def build(self, model: TrainableModel) -> None:
        """The head becomes an expert for each domain. They stay alike through the warm-up."""
        width, domains = model.width, range(model.domains)
        experts = [copy.deepcopy(model.head) for _ in domains]
        model.head = nn.ModuleList(
            experts[:1] * len(domains) if self.shared_classifier else experts
        )
        if self.contrast == "dpcl":
            hidden = self.projection_width or width
            model.projections = nn.ModuleList(mlp(width, hidden, width) for _ in domains)
        elif self.contrast == "proxy-anchor":
            model.proxies = nn.Parameter(torch.randn(model.domains, width) / width**0.5)
        elif self.contrast == "memory-bank":
            model.bank = Queue(_BANK_SIZE, model.domains, width)

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """Each expert's cross-entropy on its own domain, and the contrast between the domains."""
        features = batch.by_domain(model.embed(batch.inputs))
        if batch.step < self.warm_up_steps(model.steps):
            logits = torch.stack([expert(features.flatten(0, 1)) for expert in model.head]).mean(0)
            features = features.detach()  # The prototypes learn, and the rest is ERM.
        else:
            logits = torch.cat(
                [expert(own) for expert, own in zip(model.head, features, strict=True)]
            )
        risk = batch.risk(logits)
        if self.contrast == "none":
            return risk
        if self.contrast == "memory-bank":
            model.bank.add(features.transpose(0, 1))
        prototypes = self._prototypes(model, features)
        if self.contrast == "proxy-anchor":
            return risk + self.penalty * proxy_anchor_loss(features, prototypes)
        return risk + self.penalty * prototype_loss(features, prototypes, self.temperature)

    def warm_up_steps(self, steps: int) -> int:
        """They are steps of ERM."""
        return 0 if self.shared_classifier else int((self.warm_up or 0) * steps)

    def freeze(self, model: TrainableModel) -> Stage:
        """The prototypes are computed anew from the sources, with the weights as they are now."""
        prototypes = torch.zeros(model.domains, model.width)  # which weighs all experts alike
        if self.contrast != "none" and self.penalty:
            sample = model.sources.sample()
            prototypes = self._prototypes(model, sample.by_domain(model.adapter(sample.inputs)))
        own = 1 / _PROXY_SCALE if self.contrast == "proxy-anchor" else self.temperature
        temperature = self.weight_temperature or own or 1 / model.sources.batch_size
        projections = model.projections if self._can_project and self.gating == "projected" else ()
        experts = Experts(
            weights=as_array(torch.stack([expert.weight.T for expert in model.head])),
            biases=as_array(torch.stack([expert.bias for expert in model.head])),
            prototypes=as_array(normalize(prototypes) / temperature),
            shift=np.zeros(model.width, np.float32),
            projections=tuple(to_numpy_layers([each], model.width, None) for each in projections),
            temperature=temperature,
        )
        head = Head.of(0 * experts.weights[0], 0 * experts.biases[0], experts)
        return Stage(model.data.default_readout, head, adapter=model.layers(model.adapter))

    @property
    def _can_project(self) -> bool:
        return self.contrast == "dpcl" and self.penalty > 0

    def _selected(self, data: TrainingData, seed: int) -> tuple[float, Any]:
        """The warm-up and the gating that do best on a source that the model has not seen."""
        if self.shared_classifier:
            return 0, "stored"
        warm_ups = _WARM_UPS if self.warm_up is None else (self.warm_up,)
        gatings = _GATINGS if self._can_project else _GATINGS[:1]
        gatings = gatings if self.gating == "auto" else (self.gating,)
        scores: dict[tuple[float, Any], float] = dict.fromkeys(product(warm_ups, gatings), 0.0)
        for rest, features, labels in left_out_domains(data) if len(scores) > 1 else ():
            for warm_up in warm_ups:
                # One run serves both gatings.
                trial = replace(self, warm_up=warm_up, gating=gatings[-1], keep="best", swad=False)
                stage = train(trial, rest, seed).stages[-1]
                for gating in gatings:
                    logits = _gated(stage, gating).logits(features)
                    scores[warm_up, gating] += validation_score([logits], [labels]).accuracy
        best = max(scores, key=scores.__getitem__)
        if any(scores.values()):
            log.info("Held-out source domains chose warm_up=%g and gating=%s for DDN.", *best)
        return best

    def _prototypes(self, model: TrainableModel, features: Tensor) -> Tensor:
        if self.contrast == "dpcl":
            pairs = zip(model.projections, features, strict=True)
            return torch.stack([project(own).mean(dim=0) for project, own in pairs])
        stored: Tensor = model.proxies if self.contrast == "proxy-anchor" else model.bank().mean(0)
        return stored


def _gated(stage: Stage, gating: str) -> Stage:
    assert stage.head.experts is not None
    stored = replace(stage.head, experts=replace(stage.head.experts, projections=()))
    return replace(stage, head=stored) if gating == "stored" else stage


def prototype_loss(features: Tensor, prototypes: Tensor, temperature: float | None) -> Tensor:
    """DPCL: each prototype's positives are its domain's rows, in domains x rows x width."""
    similarity = normalize(prototypes) @ normalize(features, dim=2).mean(dim=1).T
    own = torch.arange(len(features), device=features.device)
    return cross_entropy(similarity / (temperature or 1 / features.shape[1]), own)


def proxy_anchor_loss(features: Tensor, proxies: Tensor) -> Tensor:
    """Each proxy draws its own domain's rows near and pushes the others away (Kim et al. 2020)."""
    count, rows, _ = features.shape
    similarity = normalize(features, dim=2).flatten(0, 1) @ normalize(proxies).T
    own = one_hot(torch.arange(count, device=features.device).repeat_interleave(rows)).bool()
    pull = (-_PROXY_SCALE * (similarity - _PROXY_MARGIN)).masked_fill(~own, -1e9)
    push = (_PROXY_SCALE * (similarity + _PROXY_MARGIN)).masked_fill(own, -1e9)
    return (softplus(pull.logsumexp(dim=0)) + softplus(push.logsumexp(dim=0))).mean()
