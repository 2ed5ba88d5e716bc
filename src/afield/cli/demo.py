"""afield demo."""

from pathlib import Path

from typer import echo

_TICKETS = Path(__file__).parents[1] / "demo.csv"
_NEW_DOMAIN = "games"
_ROUNDS, _ROWS_A_ROUND = 2, 5


def demo() -> None:
    """Run the whole job on a small example."""
    import numpy as np

    from afield.classifier import Classifier
    from afield.io.reading import read

    tickets = read(_TICKETS)
    assert tickets.labels is not None and tickets.domains is not None
    texts, is_new = np.array(tickets.inputs, dtype=object), tickets.domains == _NEW_DOMAIN
    model = Classifier().fit(texts[~is_new], tickets.labels[~is_new], tickets.domains[~is_new])
    echo(
        f"1. Fitted on {(~is_new).sum()} support tickets (model-written and model-labelled) of "
        f"{', '.join(model.domains_)}.\n   The classes are {', '.join(model.classes_)}."
    )

    new, truth = texts[is_new], tickets.labels[is_new]
    local = model.adapt(new)
    before = local.predict_details(new)
    unseen = ~np.isin(truth, model.classes_)
    echo(
        f"\n2. Predicted {len(new)} unlabelled tickets of {_NEW_DOMAIN}. {unseen.sum()} are "
        f"about {truth[unseen][0]}, which is no class yet."
    )
    for row in range(3):
        echo(f"   {before.labels[row]:<8} {before.confidence[row]:.2f}  {new[row]}")

    echo(f"\n3. It asks for {_ROUNDS * _ROWS_A_ROUND} labels, and the example's file answers:")
    labels = np.full(len(new), None)
    for _ in range(_ROUNDS):
        for row in local.suggest(new, _ROWS_A_ROUND):
            labels[row] = truth[row]
            echo(f"   {truth[row]:<8} {new[row]}")
        local = local.adapt(new, labels)

    after = local.predict_details(new)
    right = [(answers.labels == truth)[~after.labelled].mean() for answers in (before, after)]
    echo(
        f"\n4. Accuracy on the other {(~after.labelled).sum()} tickets: {right[0]:.0%} before the "
        f"labels, {right[1]:.0%} after.\n\nOn your own data:\n"
        "  afield fit labelled.csv -o model\n"
        "  afield predict model new.csv -o predictions.csv\n"
        "  afield label model new.csv --labels mine.csv"
    )
