"""A model as JSON and named arrays, and back."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from afield.adaptation.source import SourceStatistics
from afield.encoders.checkpoint import Tuned
from afield.encoders.encoder import Encoder, EncoderSpec
from afield.heads.head import Stage
from afield.heads.stored import Arrays, restored_stage, stored_stage, under
from afield.io.classes import value_array
from afield.model import Adaptation, FitSummary, Model
from afield.storage.encoder_copy import copy_folder, holds

FORMAT = 3


@dataclass(frozen=True)
class Saved:
    """A model, the settings that it was fitted with, and the state of its stream, if any."""

    predictor: Model
    settings: Mapping[str, Any]
    stream: Arrays = field(default_factory=dict)


def serialize(saved: Saved) -> tuple[dict[str, Any], Arrays]:
    """What goes in model.json, and what in the weights."""
    model = saved.predictor
    tuned = model.encoder.tuned.weights if model.encoder.tuned else {}
    groups = {"source": vars(model.source), "stream": saved.stream, "tuned": tuned}
    arrays = {
        f"{prefix}.{name}": array
        for prefix, group in groups.items()
        for name, array in group.items()
        if array is not None
    }

    def stored(stages: tuple[Stage, ...], prefix: str) -> list[dict[str, Any]]:
        return [stored_stage(stage, f"{prefix}.{n}.", arrays) for n, stage in enumerate(stages)]

    adapted = model.adaptation
    return {
        "format_version": FORMAT,
        "classes": model.classes.tolist(),
        "settings": dict(saved.settings),
        "encoder": asdict(model.encoder.spec),
        "fit": asdict(model.summary),
        "stages": stored(model.stages, "stages"),
        "adaptation": adapted and vars(adapted) | {"stages": stored(adapted.stages, "adapted")},
    }, arrays


def deserialize(description: dict[str, Any], arrays: Arrays, folder: Path, device: str) -> Saved:
    """The model, from any format up to `FORMAT`."""

    def restored(entries: list[dict[str, Any]], prefix: str) -> tuple[Stage, ...]:
        stages = tuple(
            restored_stage(entry, under(f"{prefix}.{number}.", arrays))
            for number, entry in enumerate(entries)
        )
        if {len(stage.head.bias) for stage in stages} != {len(description["classes"])}:
            raise ValueError("its classes do not match its weights")
        return stages

    spec, tuned = EncoderSpec(**description["encoder"]), under("tuned.", arrays)
    copy = copy_folder(folder, spec) if description.get("encoder_inside") else None
    if copy and not holds(copy, spec):
        raise ValueError(f"{copy.name} is missing or does not match its checksum")
    adapted = description["adaptation"]
    predictor = Model(
        Encoder(spec, device, Tuned(tuned) if tuned else None, copy),
        value_array(description["classes"]),
        restored(description["stages"], "stages"),
        SourceStatistics(**under("source.", arrays)),
        FitSummary(**description["fit"]),
        adapted and Adaptation(**adapted | {"stages": restored(adapted["stages"], "adapted")}),
    )
    return Saved(predictor, dict(description["settings"]), under("stream.", arrays))
