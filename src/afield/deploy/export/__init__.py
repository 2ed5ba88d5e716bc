"""A model as files that ONNX Runtime runs without afield."""

from afield.deploy.export.exporting import Exported, export

__all__ = ["Exported", "export"]
