"""Older model formats, brought up to the current one as they are opened.

Formats 1 to 3 differ only in the fields that they lack. They name no arrays in model.json, so each
array's place is told from its name.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from afield.model import Model
from afield.uncertainty.leave_out import detectors_from_sample

FORMAT = 4

Json = dict[str, Any]


def migrate(description: Json, array_names: Iterable[str]) -> Json:
    """model.json of any format up to `FORMAT`, as that format has it."""
    if description["format_version"] == FORMAT:
        return description
    names = list(array_names)
    adaptation, tuned = description["adaptation"], _named("tuned.", names)
    return {
        "classes": description["classes"],
        "label_space": {},
        "settings": description["settings"],
        "encoder": description["encoder"] | {"legacy": True},
        "encoder_inside": description.get("encoder_inside", False),
        "tuned": {"weights": tuned} if tuned else None,
        "summary": description["fit"],
        "source": _named("source.", names),
        "stages": _stages(description["stages"], "stages", names),
        "adaptation": adaptation
        and adaptation | {"stages": _stages(adaptation["stages"], "adapted", names)},
        "stream": _named("stream.", names),
    }


def with_detectors(model: Model) -> Model:
    """Formats 1 to 3 have no detector of unknown rows, so one is made from their source sample."""
    if model.detectors or model.label_space.multi_label:
        return model
    source = model.source
    sample = (source.sample, source.sample_labels, source.sample_domains, source.class_means)
    return replace(model, detectors=detectors_from_sample(model.stages[-1], *sample))


def _named(prefix: str, names: list[str]) -> dict[str, str]:
    """The arrays whose names start so, by the rest of their names."""
    return {name.removeprefix(prefix): name for name in names if name.startswith(prefix)}


def _stages(entries: list[Json], prefix: str, names: list[str]) -> list[Json]:
    return [_stage(entry, f"{prefix}.{place}", names) for place, entry in enumerate(entries)]


def _stage(entry: Json, prefix: str, names: list[str]) -> Json:
    context = entry.get("context")
    return {
        "readout": entry["readout"],
        "head": _linear(prefix) | {"experts": _named(f"{prefix}.experts.", names) or None},
        "margin": entry["margin"],
        "margin_factor": entry["caution"],
        "adapter": _layers(entry.get("adapter", []), f"{prefix}.adapter"),
        "context": context
        and {
            "layers": _layers(context["layers"], f"{prefix}.context"),
            "weight": f"{prefix}.context.weight",
            "source_mean": f"{prefix}.context.usual",
            "into": context["into"],
        },
    }


def _layers(activations: list[list[str]], prefix: str) -> list[Json]:
    return [
        _linear(f"{prefix}.{place}") | {"activations": names}
        for place, names in enumerate(activations)
    ]


def _linear(prefix: str) -> Json:
    return {"weight": f"{prefix}.weight", "bias": f"{prefix}.bias"}
