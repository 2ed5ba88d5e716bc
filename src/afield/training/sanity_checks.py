"""Refuse a method that would save another model than the one that its author meant to train."""

import torch
from torch import Tensor, nn

from afield.errors import AfieldError
from afield.methods.algorithm import Algorithm
from afield.training.model import Optimiser, TrainableModel

_WHAT_PREDICTS = "A model predicts by model.head(model.embed(inputs))"


class SanityChecks:
    """Watches a model that has just been built."""

    def __init__(self, method: Algorithm, model: TrainableModel, optimiser: Optimiser) -> None:
        self._name, self._optimiser = method.name, optimiser
        self._first_head: dict[Tensor, Tensor] = {}
        self._bypassed_part: str | None = None
        if type(method).freeze is Algorithm.freeze:  # else the method says itself what predicts
            model.eval().stage(model.adapter, model.head)
            self._first_head = {w: w.detach().clone() for w in optimiser.weights(model.head)}
            self._watch_head(model)

    def check_head_inputs(self) -> None:
        """The head must have read the features as they will be in prediction."""
        if self._bypassed_part:
            raise AfieldError(
                f"The head of {self._name} reads features from model.{self._bypassed_part}. "
                f"{_WHAT_PREDICTS}, so add that part to model.adapter or model.head. If it is for "
                "training alone, override freeze to say what predicts."
            )

    def after_run(self) -> None:
        """The head must have been trained."""
        self.check_head_inputs()
        stepped, head = self._optimiser.adam.state, self._first_head
        if head and all(w not in stepped and w.equal(first) for w, first in head.items()):
            raise AfieldError(
                f"{self._name} never trained its head. {_WHAT_PREDICTS}, so the loss must use "
                "those logits, and an update must call optimiser.minimise(loss)."
            )

    def _watch_head(self, model: TrainableModel) -> None:
        others = {
            weight: name.partition(".")[0]
            for name, weight in model.named_parameters()
            if weight.requires_grad and not name.startswith(("encoder.", "adapter.", "head."))
        }

        def see(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            if not torch.is_grad_enabled():  # a check, not a step
                return
            self._bypassed_part = None
            if others and inputs[0].requires_grad:
                gradients = torch.autograd.grad(
                    inputs[0].sum(), list(others), retain_graph=True, allow_unused=True
                )
                used = zip(others.values(), gradients, strict=True)
                self._bypassed_part = next((name for name, grad in used if grad is not None), None)
            if not self._bypassed_part:  # any other path to the head is an augmentation
                hook.remove()

        hook = model.head.register_forward_pre_hook(see)


def check_parts(model: TrainableModel) -> None:
    """The optimiser must find every weight before the first step."""
    if any(isinstance(weight, nn.UninitializedParameter) for weight in model.parameters()):
        raise AfieldError("A lazy layer has no weights yet. Give it its size, from model.width.")
    known = set(model.parameters())
    for name, value in vars(model).items():
        items = list(value.values()) if isinstance(value, dict) else value
        for item in items if isinstance(items, list | tuple) else ():
            weights = item.parameters() if isinstance(item, nn.Module) else [item]
            if any(isinstance(w, Tensor) and w.requires_grad and w not in known for w in weights):
                raise AfieldError(
                    f"The parts in model.{name} would never be trained. Keep them in a "
                    "torch.nn.ModuleList, ModuleDict or ParameterList."
                )
