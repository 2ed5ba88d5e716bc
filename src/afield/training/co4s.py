"""CO4S as published: a linear head on the last layer, by AdamW, for the mean shift to correct."""

import re
from dataclasses import dataclass
from typing import ClassVar

import torch

from afield.encoders.choice import PUBLISHED
from afield.heads.method import Needs
from afield.methods.objective import Objective
from afield.methods.settings import positive, powers, setting
from afield.training.model import TrainableModel

_PAPERS_ENCODERS = re.compile(
    r"(?<![\w-])(roberta-base|distilroberta-base|bert-base-uncased|Qwen2\.5-)"
)
# The root mean square distance of the features from their mean. RoBERTa's is about 0.7.
_SCALED_SPREAD, _MAX_UNSCALED_SPREAD = 0.2, 10


@dataclass(frozen=True)
class CO4S(Objective):
    """Classifier Only for Source, with the paper's settings for RoBERTa and BERT.

    "Rethinking Domain Generalization for Text: Classifier-Only Training with Test-Time Domain
    Shift Correction", an anonymous ACL submission. For Qwen it took 10 epochs, batch 8, rate 5e-4.
    It names no schedule or checkpoint rule: the rate is constant and the last epoch counts.
    """

    needs: ClassVar[Needs] = Needs(PUBLISHED, correction="mean")
    decoupled_decay: ClassVar[bool] = True
    pooled: ClassVar[bool] = True
    standardise: ClassVar[bool] = False

    epochs: int | None = setting(15, least=1)
    batch_size: int | None = setting(16, least=1, search=powers(2, 3, 5.5))
    learning_rate: float | None = positive(2e-2, search=powers(10, -3, -1.5))
    weight_decay: float = setting(1e-2, search=powers(10, -6, -2))
    adapter_width: int | None = setting(0, most=16_384)
    holdout: float = setting(0.0, most=0.9)

    def build(self, model: TrainableModel) -> None:
        """Divide widely spread features by one number, or the head's random start drowns them."""
        if model.data.backbone or _PAPERS_ENCODERS.search(model.data.encoder_name):
            return
        spread = model.sources.sample().inputs.var(dim=0, correction=0).sum().sqrt()
        if spread > _MAX_UNSCALED_SPREAD:
            model.encoder.mean = torch.zeros(model.encoder.width)
            model.encoder.deviation = (spread / _SCALED_SPREAD).expand(model.encoder.width)
