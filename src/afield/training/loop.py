"""The training loop, and the checkpoints from which an interrupted run resumes."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from afield.encoders.cache import content_key
from afield.heads.head import Stage
from afield.io.atomic import replacing
from afield.io.cache_folder import cache_folder
from afield.methods.algorithm import Algorithm
from afield.methods.plugins import code_digest
from afield.progress import progress_bar
from afield.training.backbones.backbone import FrozenBackbone, Rows
from afield.training.model import Optimiser, TrainableModel
from afield.training.sanity_checks import SanityChecks, check_parts
from afield.training.sources import Batch
from afield.training.validation import Swad, ValidationScore, domain_logits, validation_score

log = logging.getLogger(__name__)

_GRACE_STEPS = 10  # for an update that trains its parts in turn
_SECONDS_KEPT = 14 * 24 * 3600


class Checkpoints:
    """They only save time, so one that cannot be read or written never stops a run."""

    def __init__(self, method: Algorithm, *identity: bytes | str) -> None:
        self._folder = cache_folder() / "checkpoints"
        self._seconds, self._last = method.checkpoint_seconds, time.monotonic()
        code = map(code_digest, type(method).__mro__[:-1])
        self._key = content_key(repr(method), *code, torch.__version__, *identity).hex()

    def load(self, run: str, device: torch.device) -> dict[str, Any] | None:
        """The state that this run last saved."""
        with suppress(Exception):  # a damaged file raises one of many errors
            path = self._folder / f"{self._key}-{run}"
            return dict(torch.load(path, map_location=device, weights_only=True))
        return None

    @property
    def due(self) -> bool:
        """Whether enough work has been done since the last one."""
        return time.monotonic() - self._last >= self._seconds

    def save(self, run: str, state: dict[str, Any]) -> None:
        """Replace this run's state."""
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(self._folder / f"{self._key}-{run}") as path:
                torch.save(state, path)
        except (OSError, RuntimeError) as error:
            log.warning("No checkpoint was written (%s), so this run cannot be resumed.", error)
        self._last = time.monotonic()

    def remove(self) -> None:
        """Remove these, and any that were given up long ago."""
        for path in self._folder.glob("[!.]*"):
            with suppress(OSError):
                old = time.time() - path.stat().st_mtime > _SECONDS_KEPT
                if old or path.name.startswith(self._key):
                    path.unlink()


class Run:
    """Trains one model, and checks it now and then on the rows of `held_out`, domain by domain.

    Attributes:
        checks: Each check that selection may choose, by how many steps had been taken.
        kept: The states that selection chose, by the rule's name. The others are the last.

    """

    def __init__(
        self,
        method: Algorithm,
        model: TrainableModel,
        held_out: Sequence[Rows],
        callback: Callable[[dict[str, Any]], None] | None = None,
    ) -> None:
        self._method, self.model, self._callback = method, model, callback
        self._held_out = [rows for rows in held_out if len(rows)]
        method.build(model)
        model.to(model.encoder.device)
        check_parts(model)
        self._optimiser = Optimiser(model, _adam_options(method, model), method.clip)
        self._sanity = SanityChecks(method, model, self._optimiser)
        self._weights = self._optimiser.weights(model)
        self._swad = Swad(method.swad_tolerance) if method.swad and self._held_out else None
        self._history: list[dict[str, Any]] = []
        self._done = 0
        self.checks: dict[int, ValidationScore] = {}
        self.kept: dict[str, dict[str, Tensor]] = {}

    def train(
        self, until: int, checkpoints: Checkpoints, name: str, *, checked: bool, keep_step: int = 0
    ) -> None:
        """Go on from the checkpoint of this name, if any. `keep_step` is leave-one-out's choice."""
        if saved := checkpoints.load(name, self.model.encoder.device):
            self._resume(saved)
            log.info("Resuming an interrupted run after step %d of %d.", self._done, until)
        method, model, swad = self._method, self.model, self._swad
        default = min(100, model.steps // 25) if swad else min(300, model.steps // 10)
        interval = method.check_every or max(default, 1)
        warm_up = 0 if method.keep_warm_up else min(method.warm_up_steps(model.steps), until - 1)
        model.train()
        with progress_bar("Training", until - self._done, "step") as bar:
            for batch in self._batches(range(self._done, until)):
                if swad and swad.closed:
                    break
                method.update(model, batch.to(model.encoder.device), self._optimiser)
                self._done += 1
                if self._done == _GRACE_STEPS:
                    self._sanity.check_head_inputs()
                if self._done > warm_up and self._held_out and (checked or swad or self._callback):
                    self._validate(self._done % interval == 0 or self._done == until)
                if self._done == keep_step < until:
                    self.kept["leave-one-out"] = model.snapshot()
                self._report()
                if checkpoints.due:
                    checkpoints.save(name, self._state())
                bar.update()
        self._sanity.after_run()
        if swad:
            self._take_mean(swad)
        elif self.checks and self.checks[until] == max(self.checks.values()):
            self.kept.pop("best", None)

    @torch.no_grad()
    def stage(self) -> Stage:
        """The model as it would predict now."""
        self.model.eval()
        stage = self._method.freeze(self.model)
        self.model.train()
        return stage

    def _batches(self, steps: range) -> Iterator[Batch]:
        """While an encoder takes a step, a thread that touches no GPU decodes the next inputs."""
        draw = partial(self.model.sources.draw, views=self._method.needs.views)
        if isinstance(self.model.encoder, FrozenBackbone) or not steps:
            yield from map(draw, steps)
            return
        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(draw, steps[0])
            for step in steps[1:]:
                ready, coming = coming, pool.submit(draw, step)
                yield ready.result()
            yield coming.result()

    def _validate(self, due: bool) -> None:
        if self._swad:
            self._swad.add(nn.utils.parameters_to_vector(w.detach() for w in self._weights))
        if not due:
            return
        features = [self.model.encoder.features(rows) for rows in self._held_out]
        labels = [self.model.sources.labels[rows] for rows in self._held_out]
        logits = domain_logits(self.stage(), features)
        found = self.checks[self._done] = validation_score(logits, labels)
        self.model.metrics |= {"val_accuracy": found.accuracy, "val_loss": -found.log_likelihood}
        if self._swad:
            self._swad.end_interval(-found.log_likelihood)
        elif found == max(self.checks.values()):
            self.kept["best"] = self.model.snapshot()

    @torch.no_grad()
    def _report(self) -> None:
        numbers = {name: float(value) for name, value in self.model.metrics.items()}
        self.model.metrics.clear()
        self._history.append({"step": self._done} | numbers)
        if self._callback:
            self._callback(dict(self._history[-1]))

    @torch.no_grad()
    def _take_mean(self, swad: Swad) -> None:
        means = torch.split(swad.mean(), [weight.numel() for weight in self._weights])
        for weight, mean in zip(self._weights, means, strict=True):
            weight.copy_(mean.view(weight.shape))
        adapter = self.model.adapter
        if any(isinstance(part, nn.BatchNorm1d) for part in adapter.modules()):
            torch.optim.swa_utils.update_bn([self.model.sources.sample().inputs], adapter)

    def _state(self) -> dict[str, Any]:
        device = self.model.encoder.device
        return {
            "done": self._done,
            "model": self.model.state(),
            "adam": self._optimiser.adam.state_dict(),
            "kept": self.kept,
            "history": self._history,
            "checks": {step: tuple(found) for step, found in self.checks.items()},
            "swad": self._swad and vars(self._swad),
            "rng": torch.get_rng_state(),
            "device_rng": torch.get_device_module(device).get_rng_state(device)
            if device.type != "cpu"
            else None,
        }

    def _resume(self, saved: dict[str, Any]) -> None:
        device = self.model.encoder.device
        self._done, self.kept, self._history = saved["done"], saved["kept"], saved["history"]
        self.model.restore(saved["model"])
        self._optimiser.adam.load_state_dict(saved["adam"])
        self.checks = {step: ValidationScore(*found) for step, found in saved["checks"].items()}
        self._swad = saved["swad"] and Swad(**saved["swad"])
        torch.set_rng_state(saved["rng"].cpu())
        if device.type != "cpu":
            torch.get_device_module(device).set_rng_state(saved["device_rng"].cpu(), device)
        if self._callback:  # which then has the whole curve
            for metrics in self._history:
                self._callback(dict(metrics))


def _adam_options(method: Algorithm, model: TrainableModel) -> dict[Tensor, dict[str, Any]]:
    """For each weight that is trained."""
    rate = method.learning_rate or model.encoder.defaults.learning_rate
    encoder_rate = method.encoder_rate or min(rate, model.encoder.defaults.encoder_rate)
    shared = {
        "lr": rate,
        "betas": method.betas,
        "weight_decay": method.weight_decay,
        "decoupled_weight_decay": method.decoupled_decay,
    }
    options: dict[Tensor, dict[str, Any]] = dict.fromkeys(model.parameters(), shared)
    for part, own in [(model.encoder, {"lr": encoder_rate}), *method.adam_options(model).items()]:
        options |= {weight: options[weight] | own for weight in part.parameters()}
    return {weight: own for weight, own in options.items() if weight.requires_grad}
