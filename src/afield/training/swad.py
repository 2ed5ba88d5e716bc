"""SWAD (Cha et al. 2021): the mean of the weights over the valley of the held-out loss."""

from dataclasses import dataclass, field

from torch import Tensor

_TO_OPEN = 3
_TO_CLOSE = 6
_Interval = tuple[Tensor, int, float]
"""The sum of the weights over some steps, how many those were, and the loss after them."""


@dataclass
class Swad:
    """Sums the weights of every step. Its fields are plain, so that a checkpoint can hold them."""

    tolerance: float
    total: Tensor | None = None  # of the interval that is under way
    count: int = 0
    undecided: list[_Interval] = field(default_factory=list)
    window: tuple[Tensor, int] | None = None
    threshold: float | None = None

    def add(self, weights: Tensor) -> None:
        """Count one step's weights, as a vector."""
        self.total = weights.clone() if self.total is None else self.total.add_(weights)
        self.count += 1

    def end_interval(self, loss: float) -> None:
        """Take the held-out loss after the steps since the last call."""
        assert self.total is not None
        self.undecided.append((self.total, self.count, loss))
        self.total, self.count = None, 0
        if self.threshold is None:
            del self.undecided[:-_TO_OPEN]
            losses = [loss for *_, loss in self.undecided]
            if len(losses) < _TO_OPEN or losses[0] > min(losses):
                return
            self.threshold = (1 + self.tolerance) * sum(losses) / _TO_OPEN
        while any(loss <= self.threshold for *_, loss in self.undecided):
            total, count, _ = self.undecided.pop(0)
            earlier = self.window or (0, 0)
            self.window = total + earlier[0], count + earlier[1]

    @property
    def closed(self) -> bool:
        """Whether the loss has left the valley for good."""
        return len(self.undecided) >= _TO_CLOSE

    def mean(self) -> Tensor:
        """The window's mean, or the last interval's if none opened."""
        total, count = self.window or self.undecided[-1][:2]
        return total / count
