"""Features from another encoder can have the right width, so a model remembers their origin."""

from dataclasses import replace

from afield.classifier import Classifier
from afield.encoders.encoder import Encoder
from afield.errors import AfieldError


def remember_origin(model: Classifier, features_by: str | None) -> None:
    """Note it as the revision of the encoder `precomputed`."""
    if features_by is not None:
        spec = replace(model.predictor_.encoder.spec, revision=features_by)
        model.predictor_ = replace(model.predictor_, encoder=Encoder(spec))


def check_origin(model: Classifier, features_by: str | None) -> None:
    """Refuse features that are known to be made in another way."""
    spec = model.predictor_.encoder.spec
    if spec.kind == "features" and features_by and spec.revision not in (None, features_by):
        raise AfieldError(
            f"These features were made with {features_by}, but the model's with {spec.revision}. "
            "Run embed again with the model's options."
        )
