"""How closely exports match the library: `python benchmarks/export.py [CASE]...`.

A model is fitted without one domain, adapted to it and exported. The example in docs/export.md
then reads that domain, in batches of several sizes.
"""

import re
import sys
import tempfile
from contextlib import chdir
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from sets import E5, print_row, splits

import afield

PAGE = (Path(__file__).parents[1] / "docs" / "export.md").read_text("utf-8")
START, TEXTS, IMAGES, _ = re.findall(r"```python\n(.*?)```", PAGE, re.S)
BATCHES = (1, 7, 24, 32)
FITTED = 300  # rows, at most
BRIEFLY = afield.make_method("erm", steps=10, keep="last")
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "texts": ("amazon/300", {}),
    "pairs": ("mnli/300", {}),
    "images": ("PACS/200", {}),
    "resnet": ("PACS/30", {"encoder": "timm/resnet50.a1_in1k"}),
    "decoder": ("amazon/30", {"encoder": "distilbert/distilgpt2"}),
    "tuned": ("amazon/30", {"encoder": E5, "method": BRIEFLY, "tune": 1}),
}


def measure(task: str, settings: dict[str, Any]) -> list[Any]:
    """A row of the table."""
    source, target = next(splits(task))
    source = source[source.inputs.sample(FITTED)]
    model = afield.Classifier(**settings).fit(source.inputs, source.labels, source.domains)
    model, rows = model.adapt(target.inputs), list(target.inputs.items)
    with tempfile.TemporaryDirectory() as folder:
        afield.export(model, f"{folder}/exported")
        size = Path(folder, "exported", "model.onnx").stat().st_size
        example: dict[str, Any] = {}
        with chdir(folder):
            exec(START + (IMAGES if target.inputs.kind == "image" else TEXTS), example)
    found: list[Any] = []
    sizes = cycle(BATCHES)
    while batch := rows[len(found) : len(found) + next(sizes)]:
        found.extend(example["predict"](batch)[1])
    difference = np.abs(found - model.predict_proba(target.inputs)).max()
    data = f"{task.partition('/')[0]}, {len(model.classes_)} classes"
    encoder = Path(model.encoder_).name + ", tuned" * ("tune" in settings)
    return [data, encoder, len(rows), f"{difference:.0e}", f"{size / 1e6:.0f} MB"]


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - CASES.keys():
        sys.exit(f"There is no case {min(unknown)}. Choose from {', '.join(CASES)}.")
    print_row(["Data", "Encoder", "Rows", "Largest difference", "Graph"])
    for case in sys.argv[1:] or CASES:
        print_row(measure(*CASES[case]))
