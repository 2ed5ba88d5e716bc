"""Moved."""

from afield.classifier import Classifier
from afield.deploy.batch.reading import reading_for
from afield.io.inputs import Kind

__all__ = ["check_origin", "reading_for"]


def check_origin(model: Classifier, kind: Kind, features_by: str | None) -> None:
    """Moved to `Model.check_source`."""
    model.model_.check_source(kind, features_by)
