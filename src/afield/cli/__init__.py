"""The command line. Each command parses, calls the library and prints."""

import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Annotated

import typer

import afield
from afield.cli import (
    adapt,
    demo,
    embed,
    evaluate,
    export,
    fit,
    label,
    predict,
    report,
    reproduce,
    serve,
    sweep,
)
from afield.cli.command import Command, with_option_names
from afield.errors import AfieldError

app = typer.Typer(
    help="Train a text or image classifier where you have labels; use it where you have none.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    rich_markup_mode=None,
)
for command in (
    fit.fit,
    predict.predict,
    adapt.adapt,
    report.report,
    label.label,
    evaluate.evaluate,
    sweep.sweep,
    reproduce.reproduce,
    embed.embed,
    export.export,
    serve.serve,
    demo.demo,
):
    app.command(cls=Command)(command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"afield {afield.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


class _Notes(logging.Handler):
    """Prints each note once and every failure, on standard error, clear of any progress bar."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (note := record.getMessage()) not in self._shown or record.levelno >= logging.ERROR:
            self._shown.add(note)
            # Not tqdm.write, which leaves behind a bar that had not been shown yet.
            typer.echo("\r\033[K" * sys.stderr.isatty() + with_option_names(note), err=True)


@contextmanager
def _buffered_stdout() -> Iterator[None]:
    """Unbuffered output drops the rest of a short write, as on a full disk, with no error."""
    if not isinstance(getattr(sys.stdout, "buffer", None), io.RawIOBase):
        yield
        return
    descriptor, encoding = sys.stdout.fileno(), sys.stdout.encoding
    with open(descriptor, "w", encoding=encoding, closefd=False) as file, redirect_stdout(file):
        yield


def main() -> None:
    """Run a command. A user's mistake gets one message and exit status 2."""
    log, notes = logging.getLogger("afield"), _Notes()
    log.addHandler(notes)
    log.setLevel(logging.INFO)
    try:
        with _buffered_stdout():
            app(prog_name="afield")
    except AfieldError as error:
        typer.echo(f"Error: {with_option_names(str(error))}", err=True)
        sys.exit(2)
    except OSError as error:  # such as standard output on a full disk
        typer.echo(f"Error: {error}", err=True)
        os._exit(2)  # Python would try to flush it again
    except ImportError as error:  # which is how Ctrl-C looks while a compiled library loads
        if not isinstance(error.__cause__, KeyboardInterrupt):
            raise
        sys.exit(130)
    finally:
        log.removeHandler(notes)
