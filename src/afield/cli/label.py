"""afield label."""

import os
import sys
import threading
import webbrowser
from typing import Annotated

from typer import Option, echo

from afield.cli import options
from afield.cli.reading_options import reading_options
from afield.errors import AfieldError, require_extra
from afield.io.options import ReadOptions


@options.with_options(reading=reading_options)
def label(
    model: options.Model,
    data: options.Data,
    reading: ReadOptions,
    labels: Annotated[
        list[str],
        Option(metavar="TABLE", help="The table that keeps your labels. Of several, the last."),
    ],
    min_accuracy: Annotated[
        float, Option(metavar="P", help="The accuracy that accepted rows must reach.")
    ] = 0.95,
    port: Annotated[int | None, Option(min=0, max=65535, help="Else 8001, or a free one.")] = None,
    correction: options.Correction = None,
    balance: options.Balance = None,
    device: options.Device = "auto",
) -> None:
    """Label the rows that teach most, in a web page.

    It shows what the labels have bought, and gives the finished predictions.
    """
    require_extra("serve", "The labelling page")
    from afield.classifier import load
    from afield.deploy.batch.prediction import PredictSettings
    from afield.labelling.app import create_app, open_port, run
    from afield.labelling.project import Project

    if "-" in data:
        raise AfieldError("The page reads DATA more than once, so give it a file.")
    # First, so that a port in use shows before the slow steps.
    with open_port(port) as listener:
        classifier = options.choose_correction(load(model, device=device), correction)
        settings = PredictSettings(
            balance=options.parse_balance(balance),
            min_accuracy=min_accuracy,
            keep=options.stays_as_adapted(classifier, correction, balance),
        )
        project = Project(classifier, data, reading, labels, settings)
        app = create_app(project.open_session(), project)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        echo(f"Open {address} in a browser. Ctrl-C stops it.")
        # With no display, Python would start a text browser in this terminal.
        has_display = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)
        if has_display and sys.stdout.isatty():
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        run(app, listener)
    echo(f"Your labels are in {labels[-1]}.")
