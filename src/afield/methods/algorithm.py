"""What the trainer reads of a method: its settings and its steps. It imports no PyTorch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from afield.errors import AfieldError
from afield.heads.head import Stage
from afield.heads.method import Needs
from afield.methods.settings import check_settings, one_of, positive, powers, setting

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

    from afield.training.model import Optimiser, TrainableModel
    from afield.training.sources import Batch


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    """Its fields are its settings, which docs/methods.md explains.

    Whatever changes during a run belongs on the model, so that checkpoints hold it.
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
    max_holdout: int | None = setting(2000, least=1)
    keep: Literal["best", "last", "leave-one-out"] = "best"
    keep_warm_up: bool = False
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
            raise AfieldError("SWAD watches held-out source rows. Give it the setting holdout=0.2.")

    def build(self, model: "TrainableModel") -> None:
        """Add or replace parts of the model, before training."""

    def adam_options(self, model: "TrainableModel") -> dict["Module", dict[str, Any]]:
        """Options of Adam, such as `lr`, that differ for some parts. A later entry wins."""
        return {}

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
        """How many steps pass before the method is itself. Selection skips those by default."""
        return 0
