"""Prompt-based distribution alignment."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot

from afield.encoders.choice import PROMPTED
from afield.errors import AfieldError, listing
from afield.heads.method import Needs
from afield.io.labels import label_key
from afield.methods.objective import Objective
from afield.methods.settings import positive, powers, setting
from afield.training.model import Optimiser, TrainableModel
from afield.training.sources import Batch


@dataclass(frozen=True, kw_only=True)
class PDA(Objective):
    """Classifies by the word at a prompt's mask, and aligns the domains (Jia and Zhang 2022).

    `label_words` is like `negative:bad,positive:good`; a class that it leaves out is its own word.
    Pairs get a fixed prompt, not learnt tokens. The critics read the masked-word head's hidden
    layer, which trains even on a frozen encoder, and are narrower than the original's. Only the
    `vocabulary` likeliest words are aligned; 0 stands for all.
    """

    needs: ClassVar[Needs] = Needs(PROMPTED, sources=2)
    decoupled_decay: ClassVar[bool] = True
    standardise: ClassVar[bool] = False

    learning_rate: float | None = positive(1e-4, search=powers(10, -5, -3.5))
    clip: float | None = positive(1.0)
    label_words: str = ""
    vocabulary: int = setting(1000)
    vocabulary_penalty: float = setting(0.1)
    penalty: float = setting(0.1)
    critic_width: int = setting(128, least=1, most=16_384)

    def check(self, classes: Sequence[str], domains: int, *, tuned: bool) -> None:
        """Also refuse label words for classes that are not there."""
        super().check(classes, domains, tuned=tuned)
        self._words(classes)

    def build(self, model: TrainableModel) -> None:
        """The adapter and the head start as the language model's own."""
        words = model.data.masked_words
        assert words is not None
        model.adapter = copy.deepcopy(words.transform)
        weight, bias = words.vocabulary.weight, words.vocabulary.bias
        model.width = weight.shape[1]
        model.head = nn.Linear(model.width, model.classes)
        with torch.no_grad():
            for place, word in enumerate(self._words(model.data.class_names)):
                tokens = words.tokens_of(word) or [0]  # a word of several tokens takes their mean
                model.head.weight[place] = weight[tokens].mean(dim=0)
                model.head.bias[place] = bias[tokens].mean()
            states = model.adapter(model.sources.sample().inputs[::4].cpu())
            likeliest = words.vocabulary(states).softmax(dim=1).mean(dim=0).argsort(descending=True)
        kept = likeliest[: self.vocabulary or None]
        model.register_buffer("word_weights", weight[kept], persistent=False)
        model.register_buffer("word_biases", bias[kept], persistent=False)
        width = self.critic_width
        model.critics = nn.ModuleList(
            nn.Sequential(nn.Linear(model.width, width), nn.Tanh(), nn.Linear(width, 1))
            for _ in combinations(range(model.domains), 2)
        )

    def update(self, model: TrainableModel, batch: Batch, optimiser: Optimiser) -> None:
        """The critics learn the domains; then the model learns to have them swapped."""
        states = model.embed(batch.inputs)
        optimiser.minimise(_critics_loss(model, batch, states.detach(), swapped=False))
        words = torch.addmm(model.word_biases, states, model.word_weights.T).softmax(dim=1)
        loss = (
            batch.risk(model.head(states))
            + self.vocabulary_penalty * vocabulary_divergence(batch, words)
            + self.penalty * _critics_loss(model, batch, states, swapped=True)
        )
        optimiser.minimise(loss, model.encoder, model.adapter, model.head)

    def _words(self, classes: Sequence[str]) -> list[str]:
        items = [item.rpartition(":") for item in self.label_words.split(",") if item.strip()]
        given = {label_key(name.strip()): word.strip() for name, _, word in items}
        if not (given.keys() <= set(map(label_key, classes)) and all(given.values())):
            raise AfieldError(
                f"The setting label_words takes CLASS:WORD,CLASS:WORD, not {self.label_words!r}. "
                f"The classes are {listing(classes)}."
            )
        return [given.get(label_key(name), name) for name in classes]


def vocabulary_divergence(batch: Batch, words: Tensor) -> Tensor:
    """The mean KL divergence between two domains' words for a class that both have."""
    members = batch.by_domain(one_hot(batch.labels)).to(words)
    sizes = members.sum(dim=1)
    means = (members.mT @ batch.by_domain(words) / sizes[..., None].clamp(min=1)).transpose(0, 1)
    logs = (means + 1e-12).log()
    divergences = (means * logs).sum(dim=2, keepdim=True) - means @ logs.mT
    others = ~torch.eye(batch.sources, dtype=torch.bool, device=words.device)
    shared = (sizes.T[:, :, None] * sizes.T[:, None] > 0) & others
    return (divergences * shared).sum() / shared.sum().clamp(min=1)


def _critics_loss(model: TrainableModel, batch: Batch, states: Tensor, *, swapped: bool) -> Tensor:
    """The mean over pairs of domains, and over the classes that both have."""
    losses = []
    for critic, pair in zip(model.critics, combinations(range(batch.sources), 2), strict=True):
        both = replace(batch, inputs=states).of(pair)
        sizes = both.by_domain(one_hot(both.labels)).sum(dim=1)
        shared = sizes.min(dim=0).values > 0
        weights = (shared / sizes.sum(dim=0).clamp(min=1))[both.labels] / shared.sum().clamp(min=1)
        wanted = (both.domains == pair[swapped]).to(states)
        logits = critic(both.inputs)[:, 0]
        losses.append(binary_cross_entropy_with_logits(logits, wanted, weights, reduction="sum"))
    return torch.stack(losses).mean()
