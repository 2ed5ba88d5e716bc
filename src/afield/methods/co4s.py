"""CO4S as published: a linear head on the last layer, by AdamW, for the mean shift to correct."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from afield.encoders.choice import PUBLISHED
from afield.encoders.readout import joined
from afield.errors import AfieldError
from afield.methods.head import Head, Stage
from afield.methods.method import Needs, Trained, TrainingData
from afield.progress import progress_bar


@dataclass(frozen=True)
class CO4S:
    """The paper's settings for RoBERTa and BERT. For Qwen it took 10 epochs, batch 8, rate 5e-4.

    The paper names no schedule or checkpoint rule: the rate is constant and the last epoch counts.
    """

    name: ClassVar[str] = "co4s"
    needs: ClassVar[Needs] = Needs(PUBLISHED, correction="mean")

    epochs: int = 15
    batch_size: int = 16
    learning_rate: float = 2e-2
    weight_decay: float = 1e-2

    def __post_init__(self) -> None:
        if not (min(self.epochs, self.batch_size, self.learning_rate) > 0 <= self.weight_decay):
            raise AfieldError("The settings of co4s must be above 0; weight_decay may be 0.")

    def train(self, data: TrainingData, seed: int) -> Trained:
        """Minimise cross-entropy on the pooled sources."""
        import torch

        features = joined(data.features, data.usual)
        labels = torch.from_numpy(data.labels.astype(np.int64))
        random = np.random.default_rng(seed)
        width = features.shape[1]
        weight, bias = (  # as torch.nn.Linear starts, but from our own random stream
            torch.tensor(random.uniform(-1, 1, shape) / width**0.5).float().requires_grad_()
            for shape in ((width, data.classes), data.classes)
        )
        optimiser = torch.optim.AdamW(
            [weight, bias], lr=self.learning_rate, weight_decay=self.weight_decay, fused=True
        )
        with torch.enable_grad(), progress_bar("Training", self.epochs, "epoch") as bar:
            for _ in range(self.epochs):
                order = random.permutation(len(labels))
                for batch in np.split(order, range(self.batch_size, len(order), self.batch_size)):
                    scores = torch.addmm(bias, torch.from_numpy(features[batch]), weight)
                    loss = torch.nn.functional.cross_entropy(scores, labels[batch])
                    weight.grad, bias.grad = torch.autograd.grad(loss, [weight, bias])
                    optimiser.step()
                bar.update()
        head = Head.of(weight.numpy(force=True), bias.numpy(force=True))
        if not np.isfinite(head.weight).all():
            raise AfieldError("Training diverged. Lower the rate with --set learning_rate=...")
        return Trained((Stage(data.usual, head),))
