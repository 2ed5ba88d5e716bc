"""What a trained method derives from. It imports no PyTorch, so that models load quickly."""

import inspect
from collections.abc import Sequence

from afield.errors import AfieldError, require_extra
from afield.heads.method import Trained, TrainingData
from afield.methods.algorithm import Algorithm

_MAX_DOMAINS = 100


class Objective(Algorithm):
    """A method that the trainer runs. Override `loss`, and any step that differs from ERM's."""

    def check(self, classes: Sequence[str], domains: int, *, tuned: bool) -> None:
        """Refuse a set-up that cannot work, before anything is encoded."""
        require_extra("train", f"The method {self.name}")
        _refuse_uncalled(type(self))
        if domains > _MAX_DOMAINS and not self.pooled:
            raise AfieldError(
                f"Each step of {self.name} reads every source domain, so the limit is "
                f"{_MAX_DOMAINS}, and the data has {domains:,}. Group them, or use `method=auto`."
            )
        if self.keep == "leave-one-out" and domains <= self.needs.sources:
            raise AfieldError(
                f"Selecting {self.name} by a left-out domain takes {self.needs.sources + 1} source "
                f"domains, and there are {domains}. Use the default selection."
            )
        if self.needs.adapter and self.adapter_width == 0 and not tuned:
            raise AfieldError(
                f"{self.name} shapes the features, so with adapter_width=0 it has nothing to "
                "train. Leave that setting out, or give `tune=`."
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
