"""The default beside `tune="auto"`: `python benchmarks/tuning.py pheme:ferguson mnli:slate,sick`.

A task is a set, and its domains to leave out in turn (all, if none is named). A name that is not a
domain is a further set, which each of those models is scored on as well.
"""

import sys
import time

import numpy as np
from sets import Rows, print_row, read, score

import afield


def corrected_score(model: afield.Classifier, target: Rows) -> float:
    """Macro-F1 with the correction."""
    return score(target.labels, model.adapt(target.inputs).predict(target.inputs))


def main() -> None:
    """Print a row for each target."""
    print_row(["Source", "Target", "Default", "Tuned", "Kept", "Core-minutes to fit"])
    for task in sys.argv[1:]:
        name, _, named = task.partition(":")
        rows, names = read(name), list(filter(None, named.split(",")))
        domains = np.unique(rows.domains).tolist()
        others = {other: read(other) for other in names if other not in domains}
        for domain in [each for each in names if each in domains] or domains:
            source = rows[rows.domains != domain]
            frozen = afield.Classifier().fit(source.inputs, source.labels, source.domains)
            start = time.process_time()
            tuned = afield.Classifier(tune="auto").fit(source.inputs, source.labels, source.domains)
            minutes = (time.process_time() - start) / 60
            kept = "tuned" if tuned.model_.encoder.tuned else "frozen"
            for label, target in {domain: rows[rows.domains == domain], **others}.items():
                scores = (corrected_score(model, target) for model in (frozen, tuned))
                print_row([f"{name} without {domain}", label, *scores, kept, minutes])


if __name__ == "__main__":
    main()
