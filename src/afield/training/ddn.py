"""DDN: an expert for each source domain, mixed by a row's similarity to the domains' prototypes."""

import copy
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize, one_hot, softplus

from afield.heads.head import Experts, Head, Stage
from afield.methods.objective import Objective
from afield.methods.settings import one_of, positive, setting
from afield.training.layers import Queue, as_array, mlp
from afield.training.model import TrainableModel
from afield.training.sources import Batch

_BANK_SIZE = 1024
_PROXY_SCALE, _PROXY_MARGIN = 32, 0.1


@dataclass(frozen=True, kw_only=True)
class DDN(Objective):
    """The Domain Disentanglement Network, with its ablations as settings.

    The paper gives no formula for prediction. Ours weighs the experts' probabilities by a softmax
    of the cosines with stored prototypes, so that a row's answer owes nothing to other rows.

    Nor does it say how the experts start. Ours first learn from every source, for `warm_up`, a
    share of the run: one that never sees more than its own domain is of little use on a new one.
    """

    penalty: float = setting(1.0, search=one_of(1, 5, 10, 20, 30))
    contrast: Literal["dpcl", "none", "proxy-anchor", "memory-bank"] = "dpcl"
    shared_classifier: bool = False
    warm_up: float = setting(0.5, most=0.9)
    projection_width: int | None = setting(None, least=1, most=16_384)
    temperature: float | None = positive(None)  # of the contrast; the paper's is 1 / batch size
    weight_temperature: float = setting(1.0, least=1e-6)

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
        """Until the experts part, it is the ablation with a shared classifier."""
        return 0 if self.shared_classifier else int(self.warm_up * steps)

    def freeze(self, model: TrainableModel) -> Stage:
        """The prototypes are computed anew from the sources, with the weights as they are now."""
        prototypes = torch.zeros(model.domains, model.width)  # which weighs all experts alike
        if self.contrast != "none" and self.penalty:
            sample = model.sources.sample()
            prototypes = self._prototypes(model, sample.by_domain(model.adapter(sample.inputs)))
        experts = Experts(
            weights=as_array(torch.stack([expert.weight.T for expert in model.head])),
            biases=as_array(torch.stack([expert.bias for expert in model.head])),
            prototypes=as_array(normalize(prototypes) / self.weight_temperature),
            shift=np.zeros(model.width, np.float32),
        )
        head = Head.of(0 * experts.weights[0], 0 * experts.biases[0], experts)
        return Stage(model.data.default_readout, head, adapter=model.layers(model.adapter))

    def _prototypes(self, model: TrainableModel, features: Tensor) -> Tensor:
        if self.contrast == "dpcl":
            pairs = zip(model.projections, features, strict=True)
            return torch.stack([project(own).mean(dim=0) for project, own in pairs])
        stored: Tensor = model.proxies if self.contrast == "proxy-anchor" else model.bank().mean(0)
        return stored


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
