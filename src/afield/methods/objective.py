"""What a trained method derives from. It imports no PyTorch, so that models load quickly."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from afield.errors import AfieldError
from afield.heads.head import Stage
from afield.heads.method import Needs, Trained, TrainingData
from afield.methods.settings import check_settings, one_of, positive, powers, setting

if TYPE_CHECKING:
    from torch import Tensor

    from afield.training.model import TrainableModel
    from afield.training.optimiser import Optimiser
    from afield.training.sources import Batch

_MOST_DOMAINS = 100


@dataclass(frozen=True, kw_only=True)
class Objective:
    """A method that the trainer runs. Override `loss`, and any other step that differs from ERM's.

    Its fields are its settings, which docs/methods.md explains. Whatever changes during a run
    belongs on the model, as a parameter or a buffer, so that checkpoints hold it.
    """

    name: ClassVar[str]
    needs: ClassVar[Needs] = Needs()
    betas: ClassVar[tuple[float, float]] = (0.9, 0.999)
    decoupled_decay: ClassVar[bool] = False  # AdamW rather than Adam
    pooled: ClassVar[bool] = False  # batches of all sources' rows, rather than some of each
    standardise: ClassVar[bool] = True  # cached features

    epochs: int | None = setting(None, least=1)
    batch_size: int | None = setting(None, least=2, search=powers(2, 3, 5.5))
    learning_rate: float | None = positive(None, search=powers(10, -4, -2.5))
    weight_decay: float = setting(0.0, search=powers(10, -6, -2))
    steps: int | None = setting(None, least=1)
    encoder_rate: float | None = positive(None)
    adapter_width: int | None = setting(None, most=16_384)
    dropout: float = setting(0.0, most=0.95, search=one_of(0, 0.1, 0.5))
    clip: float | None = positive(None)
    holdout: float = setting(0.2, most=0.9)
    keep: Literal["best", "last", "leave-one-out"] = "best"
    check_every: int | None = setting(None, least=1)
    swad: bool = False
    swad_tolerance: float = setting(0.3)
    checkpoint_seconds: float = setting(60.0)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.name = vars(cls).get("name", cls.__name__.lower())

    def __post_init__(self) -> None:
        check_settings(self)
        if self.swad and not self.holdout:
            raise AfieldError("SWAD watches held-out source rows. Add --set holdout=0.2.")

    def build(self, model: "TrainableModel") -> None:
        """Add or replace parts of the model, before training."""

    def loss(self, model: "TrainableModel", batch: "Batch") -> "Tensor":
        """What a step minimises."""
        return batch.risk(model(batch.inputs))

    def update(self, model: "TrainableModel", batch: "Batch", optimiser: "Optimiser") -> None:
        """Take one step."""
        optimiser.minimise(self.loss(model, batch))

    def freeze(self, model: "TrainableModel") -> Stage:
        """What predicts, in NumPy. It is also what held-out rows are scored with."""
        return model.stage(model.adapter, model.head)

    def warm_up_steps(self, steps: int) -> int:
        """How many steps pass before the method is itself. No model from those is kept."""
        return 0

    def check(self, classes: Sequence[str], domains: int, *, tuned: bool) -> None:
        """Refuse a set-up that cannot work, before anything is encoded."""
        _refuse_uncalled(type(self))
        if domains > _MOST_DOMAINS and not self.pooled:
            raise AfieldError(
                f"Each step of {self.name} reads every source domain, so the limit is "
                f"{_MOST_DOMAINS}, and the data has {domains:,}. Group them, or use --method auto."
            )
        if self.keep == "leave-one-out" and domains <= self.needs.sources:
            raise AfieldError(
                f"Selecting {self.name} by a left-out domain takes {self.needs.sources + 1} source "
                f"domains, and there are {domains}. Use the default selection."
            )
        if self.needs.adapter and self.adapter_width == 0 and not tuned:
            raise AfieldError(
                f"{self.name} shapes the features, so with adapter_width=0 it has nothing to "
                "train. Leave that setting out, or add --tune."
            )

    def train(self, data: TrainingData, seed: int) -> Trained:
        """Run the trainer."""
        from afield.training.trainer import train

        return train(self, data, seed)


def _refuse_uncalled(kind: type[Objective]) -> None:
    """A misspelt `loss` would leave plain ERM under another name."""
    functions = dict(inspect.getmembers(kind, inspect.isfunction))
    called = {name for function in functions.values() for name in function.__code__.co_names}
    own = [n for n in functions if n[0] != "_" and not hasattr(Objective, n) and n not in called]
    if "predict" in own:
        raise AfieldError(
            f"{kind.__name__}.predict would never be called: a model predicts by "
            "model.head(model.embed(inputs)). Replace those parts in build."
        )
    if own and kind.loss is Objective.loss and kind.update is Objective.update:
        raise AfieldError(
            f"{kind.__name__} defines {own[0]}, but neither loss nor update, which are what the "
            "trainer calls. Rename it; a helper's name starts with _."
        )
