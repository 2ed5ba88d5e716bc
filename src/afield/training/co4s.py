"""CO4S as published: a linear head on the last layer, by AdamW, for the mean shift to correct."""

from dataclasses import dataclass
from typing import ClassVar

from afield.encoders.choice import PUBLISHED
from afield.heads.method import Needs
from afield.methods.objective import Objective
from afield.methods.settings import positive, powers, setting


@dataclass(frozen=True)
class CO4S(Objective):
    """The paper's settings for RoBERTa and BERT. For Qwen it took 10 epochs, batch 8, rate 5e-4.

    The paper names no schedule or checkpoint rule: the rate is constant and the last epoch counts.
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
