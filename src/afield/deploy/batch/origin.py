"""What a model remembers of the table that it was fitted on, so that the next is read alike."""

from dataclasses import replace

from afield.classifier import Classifier
from afield.data.dataset import Dataset
from afield.data.inputs import Kind, check_kind
from afield.data.options import Purpose, ReadOptions
from afield.encoders.encoder import Encoder
from afield.errors import AfieldError


def with_origin(model: Classifier, source: Dataset) -> Classifier:
    """With the names of the source's columns, and as any features' revision, what made them."""
    predictor = model.predictor_
    if source.features_by is not None:
        spec = replace(predictor.encoder.spec, revision=source.features_by)
        predictor = replace(predictor, encoder=Encoder(spec))
    summary = replace(predictor.summary, columns=source.role_columns)
    return model.holding(replace(predictor, summary=summary))


def reading_for(model: Classifier, given: ReadOptions, purpose: Purpose = "predict") -> ReadOptions:
    """How to read a table for this model."""
    return replace(given, purpose=purpose, remembered=model.predictor_.summary.columns)


def check_origin(model: Classifier, kind: Kind, features_by: str | None) -> None:
    """Refuse another kind of input, or features of the right width that were made another way."""
    spec = model.predictor_.encoder.spec
    check_kind(kind, spec.kind)
    if features_by and spec.revision not in (None, features_by):
        raise AfieldError(
            f"These features were made with {features_by}, but the model's with {spec.revision}. "
            "Run embed again with the model's options."
        )
