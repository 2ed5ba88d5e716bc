"""The saved-model format: a folder with model.json, weights.safetensors, perhaps the encoder."""

from afield.storage.contents import Arrays, Saved
from afield.storage.folder import DESCRIPTION, check_model_folder, checking, load, save

__all__ = ["DESCRIPTION", "Arrays", "Saved", "check_model_folder", "checking", "load", "save"]
