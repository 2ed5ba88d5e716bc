"""What the fast path costs: `python benchmarks/fidelity.py amazon/500 pheme`."""

import sys
from dataclasses import replace

import numpy as np
from sets import print_row, score, splits

import afield


def main() -> None:
    """Score the default, `exact`, and the default's heads on float32 features, as on a GPU."""
    print_row(["Task", "Exact", "Fast", "Fitted fast, run in float32"])
    for task in sys.argv[1:]:
        rows = []
        for source, target in splits(task):
            exact, fast = (afield.Classifier(exact=flag) for flag in (True, False))
            for model in (exact, fast):
                model.fit(source.inputs, source.labels, source.domains)
            float32 = fast.model_.encoder.variant(exact=True)
            moved = fast.with_model(replace(fast.model_, encoder=float32))
            found = (m.adapt(target.inputs).predict(target.inputs) for m in (exact, fast, moved))
            rows.append([score(target.labels, labels) for labels in found])
        print_row([task, *(f"{mean:.2f}" for mean in np.mean(rows, axis=0))])


if __name__ == "__main__":
    main()
