"""Every method on cached features: `python benchmarks/methods.py [METHOD]...`."""

import sys
import time
from statistics import mean, stdev

from sets import DINO, ROBERTA, print_row, read

import afield
from afield.methods.registry import METHODS
from afield.research.evaluation.results import seed_means

SEEDS = 3
SETS = {
    "amazon": (afield.Classifier(ROBERTA, "co4s"), "macro_f1"),
    "PACS": (afield.Classifier(DINO, readout="last:first"), "accuracy"),
}


def features_of(name: str, model: afield.Classifier) -> afield.Dataset:
    """The set as this model reads it."""
    rows = read(name)
    few = rows.at_most(8, rows.labels)
    features = model.fit(few.inputs, few.labels).model_.head_inputs(rows.inputs)
    return afield.Dataset(features, rows.labels, rows.domains)


def main() -> None:
    """Print a row for each method. PDA needs texts, so it is not among them."""
    data = {name: features_of(name, model) for name, (model, _) in SETS.items()}
    print_row(["Method", *(f"{name}{part}" for name in SETS for part in ("", ", safe")), "Seconds"])
    for method in sys.argv[1:] or [name for name in METHODS if name != "pda"]:
        cells, start, fits = [], time.process_time(), 0
        for name, (_, metric) in SETS.items():
            found = afield.evaluate(
                data[name], "lodo", [method], SEEDS, corrections=["auto", "safe"]
            )
            fits += len(found.results) // 2
            for correction in ("auto", "safe"):
                means = seed_means([r for r in found.results if r.correction == correction], metric)
                cells.append(f"{mean(means):.1f} ± {stdev(means):.1f}")
        print_row([f"`{method}`", *cells, (time.process_time() - start) / fits])


if __name__ == "__main__":
    main()
