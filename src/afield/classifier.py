"""The classifier, which joins an encoder, a method and a correction."""

import copy
import logging
import os
import secrets
from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from afield import storage
from afield.adaptation.registry import (
    CorrectionSpec,
    check_correction,
    correction_name,
    find_correction,
    restored_correction,
)
from afield.encoders.choice import EncoderOptions, trains_layers
from afield.encoders.encoder import PRECOMPUTED, current_delegate
from afield.encoders.readout import format_readout
from afield.errors import AfieldError
from afield.estimator import Estimator, warn_of_column_vector
from afield.heads.auto import Auto
from afield.heads.method import Method
from afield.io.classes import (
    as_column,
    has_label,
)
from afield.io.inputs import Kind, as_inputs, feature_names
from afield.labels import label_column
from afield.methods.objective import Objective
from afield.methods.registry import (
    find_method,
    plain,
    restored_method,
    stored_method,
    with_settings,
)
from afield.model import Model
from afield.predictions import Predictions
from afield.stream import Stream
from afield.uncertainty.checks import reserved_for_checks, rows_to_check

log = logging.getLogger(__name__)

Callback = Callable[[dict[str, Any]], None]


class Classifier(Estimator):
    """Classifies texts, pairs of texts, images or precomputed features, on new domains too.

    Args:
        encoder: "auto", a Hugging Face id, `timm/NAME`, a local folder, or "precomputed".
        method: A name such as "auto", "co4s" or "ddn", or a method object with its settings.
        correction: What `adapt` does: "auto", "safe", "none", "mean", "median", "random",
            "random-scaled", "t3a", "lame", "em", or your own.
        tune: How many of the encoder's upper layers are trained: a number, "all", or "auto",
            which fine-tunes and keeps the result only where it pays.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        random_state: The seed.
        readout: "auto", or layers and pooling, such as "8:mean" or "last:first".
        max_length: The most tokens read of a text, or of each text of a pair.
        exact: Turns off every approximation: int8, float16 and early exits.
        image_size: The side, in pixels, that images are resized to, if not the encoder's own.

    Attributes:
        classes_: The labels, in the order of the columns of `predict_proba`.
        model_: The fitted model.

    """

    def __init__(
        self,
        encoder: str | os.PathLike[str] = "auto",
        method: str | Method = "auto",
        correction: CorrectionSpec = "auto",
        tune: int | str = 0,
        device: str = "auto",
        random_state: int | None = 0,
        *,
        readout: str = "auto",
        max_length: int | None = None,
        exact: bool = False,
        image_size: int | None = None,
    ) -> None:
        self.encoder = encoder
        self.method = method
        self.correction = correction
        self.tune = tune
        self.device = device
        self.random_state = random_state
        self.readout = readout
        self.max_length = max_length
        self.exact = exact
        self.image_size = image_size

    def fit(self, X: Any, y: Any, domains: Any = None, *, callback: Callback | None = None) -> Self:
        """Train on labelled inputs.

        `y` has a label for each row; or for several labels a row a list, or it is a 0/1 matrix or
        frame. `domains` names each row's domain, and may be left out. `callback` is given the
        metrics of each training step, where the method has steps.
        """
        self.fit_checkpoints(X, y, domains, callback=callback)
        return self

    def fit_checkpoints(
        self,
        X: Any,
        y: Any,
        domains: Any = None,
        *,
        also_keep: tuple[str, ...] = (),
        callback: Callback | None = None,
    ) -> dict[str, Self]:
        """Fit, and return the classifiers that the trainer's other selection rules would keep."""
        from afield.fitting import FitPlan, fit_models

        method = self.check_settings()
        inputs = as_inputs(X, "features" if self.encoder == PRECOMPUTED else None)
        if y is None:
            raise AfieldError("Classifier requires y to be passed, but the target y is None.")
        labels, form, columns = label_column(y, len(inputs))
        if form == "values":
            warn_of_column_vector(y)
        domains = np.zeros(len(inputs), int) if domains is None else domains
        seed = secrets.randbits(31) if self.random_state is None else int(self.random_state)
        options, delegate = self._encoder_options(), current_delegate.get()
        plan = FitPlan(method, options, seed, delegate, callback, also_keep, columns)
        models = fit_models(inputs, labels, as_column(domains, len(inputs), "domains"), plan)
        names = feature_names(X) if inputs.kind == "features" else None
        for rule, model in models.items():
            space = replace(model.label_space, form=form, columns=columns)
            models[rule] = replace(model, label_space=space).with_summary(feature_names=names)
        self._take(models.pop(""))
        return {rule: self.with_model(model) for rule, model in models.items()}

    def adapt(self, X: Any, y: Any = None, *, balance: Mapping[Any, float] | None = None) -> Self:
        """Return a new classifier, corrected for the domain that these inputs come from.

        `y` may hold a few labels, with None elsewhere: a class, a new class, or `NO_CLASS`. They
        add to those of earlier calls. `balance` maps each class to its known share.
        """
        model, inputs = self._fitted, self._fitted.inputs(X)
        labelled = y is not None and has_label(model.label_space.column(y, len(inputs))).any()
        informed = bool(labelled or balance is not None or model.examples)
        correction = self.applied_correction(informed=informed)
        return self.with_model(model.adapt(inputs, correction, y, balance))

    def suggest(self, X: Any, count: int = 10, *, purpose: str = "teach") -> NDArray[np.intp]:
        """The indices of unlabelled rows to label: those that would teach most, best first.

        With `purpose="check"` they are a random sample instead, to measure with.
        """
        if not (isinstance(count, Integral) and count >= 0):
            raise AfieldError(f"count must be a whole number from 0, not {count!r}.")
        if purpose not in ("teach", "check"):
            raise AfieldError(f"purpose must be 'teach' or 'check', not {purpose!r}.")
        model, inputs = self._fitted, self._fitted.inputs(X)
        if purpose == "check":
            return rows_to_check(inputs, model.was_taught(inputs), int(count))
        return model.suggest(inputs, int(count), reserved_for_checks(inputs))

    def predict(self, X: Any) -> Any:
        """Each row's label, whatever the other rows are; None where it has no input."""
        answers = self.predict_details(X)
        if empty := (~answers.present).sum():
            log.warning("%d of %d rows have no input, and so get None.", empty, len(answers))
        return answers.labels

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Each row's probability of each of `classes_`; NaN where it has no input."""
        return self.predict_details(X).probabilities

    def predict_details(self, X: Any) -> Predictions:
        """Each row's label, probabilities, confidence, and chance that no class fits."""
        return self._fitted.predict(self._fitted.inputs(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict`, over the rows that have an input and a label.

        Rows whose labels `adapt` has learnt are left out, unless there are no others.
        """
        answers = self.predict_details(X)
        labels = answers.label_space.column(y, len(answers))
        if not (scored := has_label(labels) & answers.present).any():
            raise AfieldError("No row has both an input and a label, so there is no score.")
        if (scored & ~answers.labelled).any():
            scored &= ~answers.labelled
        weights = scored if sample_weight is None else scored * np.asarray(sample_weight)
        return float(np.average(answers.is_right(labels), weights=weights))

    def stream(self, *, half_life: float | None = None) -> Stream:
        """Start correcting for a domain whose rows arrive over time; see `Stream`."""
        return Stream(self._fitted.using(delegate=None), self._settings(), half_life)

    def expert_weights(self, X: Any) -> NDArray[np.float64]:
        """DDN's weight on each source's expert, for each row, in the order of `domains_`."""
        return self._fitted.expert_weights(self._fitted.inputs(X))

    def save(self, path: str | os.PathLike[str], *, with_encoder: bool = False) -> None:
        """Write the model to a folder, whole or not at all. Only a model is ever replaced.

        `with_encoder` puts a copy of the encoder inside, for a machine with no network.
        """
        storage.save(storage.Saved(self._fitted, self._settings()), path, with_encoder=with_encoder)

    @property
    def domains_(self) -> list[str]:
        """The names of the source domains."""
        return list(self._fitted.summary.domains)

    @property
    def encoder_(self) -> str:
        """The encoder that was chosen."""
        return self._fitted.encoder.spec.name

    @property
    def readout_(self) -> str:
        """The layers and pooling that were chosen."""
        return format_readout(self._fitted.stages[-1].readout)

    @property
    def expected_score_(self) -> float | None:
        """The mean macro-F1 on held-out source domains or rows, if the method held any out."""
        scores = self._fitted.summary.fold_scores
        return float(np.mean(scores)) if scores else None

    @property
    def class_shares_(self) -> dict[Any, float] | None:
        """Each class's estimated share of the domain that `adapt` saw; None before that."""
        if (adapted := self._fitted.adaptation) is None:
            return None
        return dict(zip(self.classes_.tolist(), adapted.shares, strict=True))

    @property
    def adapted_(self) -> bool:
        """Whether it was corrected for one domain."""
        return self._fitted.adaptation is not None

    def applied_correction(self, *, informed: bool) -> CorrectionSpec:
        """What `correction` stands for. `informed`: `adapt` is given labels or a balance."""
        return find_correction(self.correction, self._fitted.summary.correction, informed)

    def with_model(self, model: Model) -> Self:
        """A classifier with these settings and another fitted model."""
        return copy.copy(self)._take(model)

    def check_settings(self) -> Method:
        """Refuse a setting that cannot work, and return the method."""
        check_correction(self.correction)
        if self.tune not in ("all", "auto") and not (
            isinstance(self.tune, Integral) and int(self.tune) >= 0
        ):
            raise AfieldError(
                f"tune must be a number of layers, 'all' or 'auto', not {self.tune!r}."
            )
        for name, least in (("max_length", 1), ("image_size", 16), ("random_state", 0)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and int(value) >= least):
                raise AfieldError(f"{name} must be a whole number from {least}, not {value!r}.")
        for name, value in (("readout", self.readout or "auto"), ("device", self.device)):
            if not isinstance(value, str):
                raise AfieldError(f"{name} must be a string, such as 'auto', not {value!r}.")
        if not isinstance(self.encoder, str | os.PathLike):
            raise AfieldError(f"encoder must be a name or a folder, not {self.encoder!r:.60}.")
        method = find_method(self.method, tuned=trains_layers(self.tune))
        if self.tune == "auto" and not isinstance(method, Auto):
            raise AfieldError(
                f"`tune=auto` is a recipe of the method auto. For {method.name}, give a number of "
                "layers, or `tune=all`."
            )
        if trains_layers(self.tune) and not isinstance(method, Objective):
            raise AfieldError(
                f"{method.name} cannot tune an encoder, as it is no afield.Objective."
            )
        return method

    def check_encoder(self, kind: Kind) -> None:
        """Refuse an encoder that cannot serve the method on inputs of this kind."""
        from afield.fitting import check_encoder

        check_encoder(self.check_settings(), kind, self._encoder_options())

    def set_params(self, **params: Any) -> Self:
        """Change the constructor's arguments, or as in `method__penalty` the method's settings."""
        nested = {key: params.pop(key) for key in list(params) if key.startswith("method__")}
        if nested:
            own = {key.removeprefix("method__"): value for key, value in nested.items()}
            tuned = trains_layers(params.get("tune", self.tune))
            method = find_method(params.get("method", self.method), tuned=tuned)
            params["method"] = with_settings(method, own)
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        tags.input_tags.string = self.encoder != PRECOMPUTED
        return tags

    @property
    def _fitted(self) -> Model:
        if "model_" not in vars(self):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError("This Classifier is not fitted yet. Call fit, or afield.load.")
        return self.model_.using(delegate=current_delegate.get())

    def _take(self, model: Model) -> Self:
        self.model_: Model = model.using(delegate=None)
        self.classes_ = model.classes
        for name in ("n_features_in_", "feature_names_in_"):
            vars(self).pop(name, None)
        if model.encoder.spec.kind == "features":
            self.n_features_in_ = model.stages[-1].width
        if names := model.summary.feature_names:
            self.feature_names_in_ = np.array(names, dtype=object)
        return self

    def _encoder_options(self) -> EncoderOptions:
        return EncoderOptions(
            os.fspath(self.encoder),
            self.readout or "auto",
            self.max_length and int(self.max_length),
            bool(self.exact),
            self.device,
            self.image_size and int(self.image_size),
            "all" if self.tune == "all" else 0 if self.tune == "auto" else int(self.tune),
            auto_tune=self.tune == "auto",
        )

    def _settings(self) -> dict[str, Any]:
        """The parameters as JSON holds them. The device belongs to a machine, not to a model."""
        settings = {name: plain(value) for name, value in self.get_params().items()}
        del settings["device"]
        settings["encoder"] = os.fspath(self.encoder)
        settings["correction"] = correction_name(self.correction)
        settings["method"] = stored_method(self.method)
        return settings


class AdaptingClassifier(Classifier):
    """A `Classifier` that takes the rows of each call for one new domain, and adapts to them.

    It brings the correction into scikit-learn's pipelines and cross-validation, which never call
    `adapt`. A row's answer then depends on the other rows. Once adapted, it is used as it is.
    """

    def predict_details(self, X: Any) -> Predictions:
        """Each row's answer, after adapting to all of them."""
        plain = self.adapted_ or not self._fitted.inputs(X).present.any()
        return Classifier.predict_details(self if plain else self.adapt(X), X)


def load(path: str | os.PathLike[str], *, device: str = "auto") -> Classifier:
    """Open a saved model."""
    saved = storage.load(path, device)
    settings = dict(saved.settings)
    with storage.checking(path):
        settings["correction"] = restored_correction(settings["correction"])
        settings["method"] = restored_method(settings["method"])
        return Classifier(device=device, **settings)._take(saved.model)
