"""What a model remembers of the table that it was fitted on, so that the next is read alike."""

from dataclasses import replace

from afield.classifier import Classifier
from afield.encoders.encoder import Encoder
from afield.errors import AfieldError
from afield.io.dataset import Dataset
from afield.io.inputs import Kind, check_kind
from afield.io.options import Purpose, ReadOptions


def with_origin(model: Classifier, source: Dataset) -> Classifier:
    """With the names of the source's columns, and as any features' revision, what made them."""
    predictor = model.model_
    if source.features_by is not None:
        spec = replace(predictor.encoder.spec, revision=source.features_by)
        predictor = replace(predictor, encoder=Encoder(spec))
    summary = replace(predictor.summary, columns=source.role_columns)
    return model.with_model(replace(predictor, summary=summary))


def reading_for(model: Classifier, given: ReadOptions, purpose: Purpose = "predict") -> ReadOptions:
    """How to read a table for this model."""
    return replace(given, purpose=purpose, remembered=model.model_.summary.columns)


def check_origin(model: Classifier, kind: Kind, features_by: str | None) -> None:
    """Refuse another kind of input, or features of the right width that were made another way."""
    spec = model.model_.encoder.spec
    check_kind(kind, spec.kind)
    if features_by and spec.revision not in (None, features_by):
        raise AfieldError(
            f"These features were made with {features_by}, but the model's with {spec.revision}. "
            "Run embed again with the model's options."
        )
