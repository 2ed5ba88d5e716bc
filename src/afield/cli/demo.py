"""afield demo."""

from pathlib import Path

from typer import echo

from afield.cli.summaries import describe_fit, describe_score, describe_shares

_REVIEWS = Path(__file__).parents[1] / "demo.csv"
_UNSEEN = "software"


def demo() -> None:
    """Run the whole job on a small example."""
    from afield.classifier import Classifier
    from afield.io.inputs import as_inputs
    from afield.io.reading import read
    from afield.scoring import ScoreCounts

    reviews = read(_REVIEWS)
    assert reviews.labels is not None and reviews.domains is not None
    texts, new = as_inputs(reviews.inputs), reviews.domains == _UNSEEN
    known = ", ".join(dict.fromkeys(reviews.domains[~new]))
    echo(f"Training on reviews of {known} (model-written and model-labelled).")
    model = Classifier().fit(texts[~new], reviews.labels[~new], reviews.domains[~new])
    echo(describe_fit(model))

    echo(f"\nAdapting to {new.sum()} reviews of {_UNSEEN}, without their labels.")
    local = model.adapt(texts[new])
    echo(describe_shares(local.class_shares_ or {}))
    for name, classifier in (("Without correction:", model), ("With correction:   ", local)):
        scores = ScoreCounts().add(reviews.labels[new], classifier.predict_details(texts[new]))
        echo(f"{name} {describe_score(scores)}")
    echo(
        f"That is less than fit expected, as {_UNSEEN} is unlike the training domains.\n"
        * (scores.macro_f1 < min(model.model_.summary.fold_scores))
        + "\nOn your own data:\n  afield fit labelled.csv -o model\n"
        "  afield predict model new.csv -o predictions.csv\n"
        "  afield report model new.csv -o report.html"
    )
