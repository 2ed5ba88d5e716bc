"""What the page is told, and what its answers do. The table of labels is the only lasting state."""

import json
import logging
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from afield.deploy.batch.reading import LabelTable
from afield.errors import AfieldError
from afield.io.classes import NO_CLASS
from afield.io.labels import label_text
from afield.labelling.rounds import WINDOW, DomainRounds, Purpose
from afield.labelling.table import LabelsFile
from afield.model import Model

log = logging.getLogger(__name__)

_ROUND = 10  # answers in one domain before the next has its turn
_CARDS = 3
_GUESSES = 9
_CHARACTERS_SHOWN = 20_000


class Session:
    """Answers are saved at once, and learnt from on a thread of their own."""

    def __init__(
        self,
        model: Model,
        domains: list[DomainRounds],
        file: LabelsFile,
        read: Callable[[], LabelTable | None],
        facts: dict[str, Any],
    ) -> None:
        """`read` gives all the labels as they now are on disk. `facts` go to the page."""
        self._model, self._domains, self._file, self._read = model, domains, file, read
        self._facts = facts | {"several": model.label_space.multi_label, "window": WINDOW}
        self._places = {
            str(key): (domain, row)
            for domain in reversed(domains)
            for row, key in enumerate(domain.hashes.tolist())
        }
        self._in_data = np.concatenate([domain.hashes for domain in domains])
        self._lock, self._wake = threading.RLock(), threading.Event()
        self._skipped: set[int] = set()
        self._problem: str | None = None
        self._changes = self._learnt = 0
        self._stamp: object = ()
        self._reload()
        self._learn()
        threading.Thread(target=self._keep_learning, daemon=True).start()

    def state(self, name: str | None, purpose: Purpose | None) -> dict[str, Any]:
        """The figures of every domain, and the next rows of the one that is named or is due."""
        with self._lock:
            problem = self._problem
            try:
                self._reload()
            except AfieldError as error:
                problem = str(error)
            named = [domain for domain in self._domains if domain.name == name]
            due = named or sorted(self._domains, key=self._turn)
            return self._facts | {
                "classes": self._classes,
                "labels": len(self._labelled),
                "learning": self._learnt < self._changes,
                "problem": problem,
                "domains": [domain.figures for domain in self._domains],
                "cards": next(filter(None, (self._cards(each, purpose) for each in due)), []),
            }

    def answer(self, key: str, labels: list[str] | None) -> None:
        """Save a row's labels, or with None skip it."""
        domain, row = self._find(key)
        with self._lock:
            if labels is None:
                self._skipped.add(int(key))
            else:
                further: dict[str, Any] = {"row": int(domain.sample.row_numbers[row])}
                further |= {"domain": domain.name} if domain.name else {}
                self._file.write(domain.sample.inputs[[row]], self._cell(labels), further)
                self._skipped.discard(int(key))
                self._stamp = ()
            self._changed()

    def undo(self, key: str, labels: list[str] | None) -> None:
        """Take back that answer, and nothing that another tab or program has done since."""
        domain, row = self._find(key)
        with self._lock:
            if labels is None:
                self._skipped.discard(int(key))
            else:
                self._file.take_back(domain.sample.inputs[[row]], self._cell(labels))
                self._stamp = ()
            self._changed()

    def image(self, key: str) -> Any:
        """The image of a row of the data."""
        domain, row = self._find(key)
        if self._model.kind != "image":
            raise AfieldError("The rows are not images.")
        return domain.sample.inputs.items[row]

    def _find(self, key: str) -> tuple[DomainRounds, int]:
        if key not in self._places:
            raise AfieldError("That row is not in the data any more. Reload the page.")
        return self._places[key]

    def _cell(self, labels: list[str]) -> str:
        if self._model.label_space.multi_label:
            return json.dumps(labels, ensure_ascii=False)
        return labels[0] if labels else NO_CLASS

    def _reload(self) -> None:
        """Read the table if it has changed, whoever changed it."""
        stamp = None
        if self._file.path.exists():
            status = self._file.path.stat()
            stamp = (status.st_mtime_ns, status.st_size, status.st_ino)
        if stamp != self._stamp:
            self._table = table = self._read()
            space = self._model.label_space
            self._classes = list(
                map(label_text, (space.including(table.labels) if table else space).values)
            )
            self._labelled = set(table.inputs.content_hashes().tolist() if table else ())
            self._stamp = stamp
            self._changed()

    def _changed(self) -> None:
        self._changes += 1
        self._wake.set()

    def _learn(self) -> None:
        with self._lock:
            self._wake.clear()
            changes, table, skipped = self._changes, self._table, list(self._skipped)
        problems = [self._learn_in(domain, table, skipped) for domain in self._domains]
        self._problem, self._learnt = next(filter(None, problems), None), changes

    def _learn_in(
        self, domain: DomainRounds, table: LabelTable | None, skipped: list[int]
    ) -> str | None:
        """Return what went wrong, which stops neither the answers nor the other domains."""
        try:
            domain.learn(table, self._in_data, skipped)
        except AfieldError as error:
            cause = str(error)
        except Exception:
            log.error("Learning failed:\n%s", traceback.format_exc())
            cause = "The terminal says why."
        else:
            return None
        if not domain.figures:  # At the start, the page needs figures and rows to show.
            domain.learn(None, self._in_data, skipped)
        where = f" in {domain.name}" if domain.name else ""
        return f"Your labels are saved, but the model cannot learn them{where}. {cause}"

    def _keep_learning(self) -> None:
        while self._wake.wait():
            self._learn()

    def _turn(self, domain: DomainRounds) -> tuple[bool, int]:
        answered = len(self._labelled.intersection(domain.hashes.tolist()))
        return domain.figures["stage"] == "done", answered // _ROUND

    def _cards(self, domain: DomainRounds, asked: Purpose | None) -> list[dict[str, Any]]:
        done = self._labelled | self._skipped
        wanted: Purpose = asked or ("teach" if domain.figures["stage"] == "teach" else "check")
        rows = [row for row in domain.queues[wanted] if int(domain.hashes[row]) not in done]
        if not rows and asked and self._learnt == self._changes:
            return self._cards(domain, None)
        return [self._card(domain, row, wanted) for row in rows[:_CARDS]]

    def _card(self, domain: DomainRounds, row: int, purpose: Purpose) -> dict[str, Any]:
        item, key = domain.sample.inputs.items[row], str(domain.hashes[row])
        card: dict[str, Any] = {"id": key, "domain": domain.name, "purpose": purpose, "texts": []}
        if self._model.kind == "image":
            # A folder is often named for a class, which would sway a check.
            place = "/".join(Path(item).parts[-1 if purpose == "check" else -2 :])
            card |= {"image": f"images/{key}", "place": place}
        else:
            texts = item if self._model.kind == "pair" else [item]
            card["texts"] = [text[:_CHARACTERS_SHOWN] for text in texts]
            card["place"] = f"row {domain.sample.row_numbers[row]:,}"
        if purpose == "check":  # Not even sent, since seeing a guess would sway the answer.
            return card | {"guesses": [], "predicted": []}
        answer = domain.predictions[[row]]
        names, chances = list(map(label_text, answer.classes)), answer.probabilities[0]
        return card | {
            "guesses": [(names[code], chances[code]) for code in np.argsort(-chances)[:_GUESSES]],
            "predicted": [names[code] for code in np.flatnonzero(answer.indicators[0])],
        }
