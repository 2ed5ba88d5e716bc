"""From a method and its data to a trained stage: plan the run, select, and calibrate."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import FrozenInstanceError, replace
from typing import Any

import numpy as np
import torch

from afield.encoders.pytorch.runtime import clear_memory_error
from afield.encoders.readout import Floats, joined
from afield.errors import AfieldError, DivergedError, UntrainableError
from afield.heads.calibration import fit_inverse_temperature
from afield.heads.head import Stage
from afield.heads.method import Trained, TrainingData, Validation
from afield.io.inputs import Inputs
from afield.methods.algorithm import Algorithm
from afield.training.backbones.backbone import Backbone, FrozenBackbone, Rows
from afield.training.loop import Checkpoints, Run
from afield.training.model import ADAPTER_WIDTH, TrainableModel
from afield.training.sources import Sources, hold_out
from afield.training.validation import check_divergence, domain_logits, validation_score

_DEFAULT_EPOCHS = 5
_MAX_DEFAULT_STEPS = 5000
_MAX_SCORED_ROWS = 2000
_MIN_CALIBRATION_ROWS = 30
_LEFT_OUT = "leave-one-out"


def train(method: Algorithm, data: TrainingData, seed: int) -> Trained:
    """An interrupted run leaves its checkpoint behind, and the same call goes on from there."""
    trainer = _Trainer(method, data, seed)
    try:
        with _isolated(trainer.backbone), clear_memory_error():
            trained = trainer.train()
    except DivergedError:
        trainer.checkpoints.remove()
        raise
    except FrozenInstanceError as error:
        raise AfieldError(
            f"{method.name} holds settings alone ({error}). Keep parts and state on the model."
        ) from error
    trainer.checkpoints.remove()
    return trained


class _Trainer:
    def __init__(self, method: Algorithm, data: TrainingData, seed: int) -> None:
        self._method, self._data, self._seed = method, data, seed
        self._cached = None if data.backbone else joined(data.features, data.default_readout)
        self.backbone = data.backbone or self._frozen_backbone()
        held = hold_out(data, method.holdout, method.max_holdout, seed)
        numbers = range(data.domains.max() + 1)
        self._training = [np.flatnonzero(~held & (data.domains == n)) for n in numbers]
        self._held_out = [np.flatnonzero(held & (data.domains == n)) for n in numbers]
        epoch = self._sources(self._training).steps_per_epoch
        steps = np.clip(
            _DEFAULT_EPOCHS * epoch, self.backbone.defaults.min_steps, _MAX_DEFAULT_STEPS
        )
        self._steps = method.steps or (method.epochs * epoch if method.epochs else int(steps))
        arrays = (self.backbone.content_hashes, data.labels, data.domains)
        self.checkpoints = Checkpoints(
            method,
            f"{seed} {self.backbone.identity} {self.backbone.device} {data.class_names}",
            repr(data.also_keep),
            *(array.tobytes() for array in arrays),
        )

    def train(self) -> Trained:
        method, rules = self._method, {self._method.keep, *self._data.also_keep}
        step, score = self._best_step_on_left_out_domains() if _LEFT_OUT in rules else (0, None)
        run = self._run(method, self._training, self._held_out, self._data.callback)
        until = step if rules == {_LEFT_OUT} else self._steps
        run.train(until, self.checkpoints, "all", checked="best" in rules, keep_step=step)
        states, finished = {"last": run.model.snapshot()} | run.kept, {}

        def checkpoint(rule: str) -> Trained:
            name = rule if rule in states else "last"
            if name not in finished:
                run.model.restore(states[name])
                finished[name] = self._finished(run)
            trained = finished[name]
            return replace(trained, selection_score=score) if rule == _LEFT_OUT else trained

        trained, others = checkpoint(method.keep), {}
        for rule in sorted(rules - {method.keep}):
            with suppress(DivergedError):  # which spoils that checkpoint alone
                others[rule] = checkpoint(rule)
        return replace(trained, checkpoints=others)

    def _finished(self, run: Run) -> Trained:
        every = np.arange(len(self._data.labels))
        features = self.backbone.features(every) if self._cached is None else self._cached
        run.model.sources.finish(features)
        stage = run.stage()
        sample = every[:: len(every) // _MAX_SCORED_ROWS + 1]
        check_divergence(
            stage,
            features[sample],
            self._data.labels[sample],
            standardised=self._method.standardise,
        )
        return replace(
            self._validated(stage, features),
            tuned=self.backbone.tuned(),
            features=features,
            parameters=sum(w.numel() for w in run.model.parameters() if w.requires_grad),
        )

    def _frozen_backbone(self) -> Backbone:
        assert self._cached is not None
        hashes = Inputs("features", self._cached).content_hashes()
        standardise = self._method.standardise
        return FrozenBackbone(self._cached, self._data.views, hashes, standardise=standardise)

    def _sources(self, domains: Sequence[Rows]) -> Sources:
        method = self._method
        domains = [np.sort(np.concatenate(domains))] if method.pooled else domains
        size = method.batch_size or self.backbone.defaults.batch_size
        return Sources(self.backbone, self._data.labels, domains, size, self._seed)

    def _run(
        self,
        method: Algorithm,
        training: Sequence[Rows],
        held_out: Sequence[Rows],
        callback: Any = None,
    ) -> Run:
        torch.manual_seed(self._seed)
        default_width = 0 if self._cached is None else ADAPTER_WIDTH
        width = default_width if method.adapter_width is None else method.adapter_width
        model = TrainableModel(
            self._data, self._sources(training), self._steps, width, method.dropout
        )
        return Run(method, model, held_out, callback)

    def _best_step_on_left_out_domains(self) -> tuple[int, float]:
        """DomainBed's second rule. SWAD chooses its own steps, so with it only the score counts."""
        weights = [weight for weight in self.backbone.parameters() if weight.requires_grad]
        pretrained, curves = [weight.detach().clone() for weight in weights], []
        for number, left_out in enumerate(self._training):
            others = [rows for rows in self._training if rows is not left_out]
            groups = self._data.groups
            unseen = left_out[~np.isin(groups[left_out], groups[np.concatenate(others)])]
            if not len(unseen):
                raise UntrainableError("A source is a copy of others, so it cannot be left out.")
            scored = unseen[:: len(unseen) // (self._method.max_holdout or len(unseen) + 1) + 1]
            run = self._run(replace(self._method, swad=False), others, [scored])
            run.train(self._steps, self.checkpoints, str(number), checked=True)
            curves.append(run.checks)
            for weight, start in zip(weights, pretrained, strict=True):
                weight.data.copy_(start)
        means = {step: np.mean([curve[step].accuracy for curve in curves]) for step in curves[0]}
        best = max(means, key=lambda step: (means[step], step))
        return self._steps if self._method.swad else best, float(means[best])

    def _validated(self, stage: Stage, features: Floats) -> Trained:
        """Score the held-out rows. A linear head is scaled to calibrate it."""
        held_out = [rows for rows in self._held_out if len(rows)]
        if not held_out:
            return Trained((stage,))
        parts = domain_logits(stage, [features[rows] for rows in held_out])
        accuracy = validation_score(parts, [self._data.labels[rows] for rows in held_out]).accuracy
        rows, logits = np.concatenate(held_out), np.vstack(parts)
        labels = self._data.labels[rows]
        if stage.head.experts is None and len(rows) >= _MIN_CALIBRATION_ROWS:
            # Unlike the default's head, this one has learnt the class prior.
            scale = max(fit_inverse_temperature(logits, labels, balanced=False), 1e-3)
            stage, logits = stage.scaled(scale), logits * scale
        validation = Validation(
            logits, labels, self._data.domains[rows], by_domain=False, rows=rows
        )
        return Trained((stage,), validation, selection_score=accuracy)


@contextmanager
def _isolated(backbone: Backbone) -> Iterator[None]:
    """Leave the caller's random streams and thread count as they were.

    A step on cached features is too small to share, and one thread sums alike on every machine.
    """
    device, threads = backbone.device, torch.get_num_threads()
    devices = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(devices, device_type=device.type), torch.enable_grad():
        torch.set_num_threads(1 if isinstance(backbone, FrozenBackbone) else threads)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
