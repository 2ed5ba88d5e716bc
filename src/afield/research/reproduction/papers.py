"""Run a paper's spec, or a part of it, and set the published figures beside ours."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

from afield.errors import AfieldError, require_extra
from afield.methods.registry import method_class
from afield.research.evaluation.evaluation import Evaluation
from afield.research.evaluation.results import Scores
from afield.research.evaluation.run_store import RunStore
from afield.research.evaluation.specs import (
    Spec,
    Study,
    experiments_of,
    merged,
    read_spec,
    studies_of,
)
from afield.research.evaluation.sweeps import (
    Spread,
    one_by_one,
    run_studies,
)
from afield.research.evaluation.tables import ResultTable
from afield.research.reproduction.figures import FIGURES, FigureInputs, score_bars

log = logging.getLogger(__name__)

PAPERS = ("co4s", "ddn")
_HOME = Path(__file__).parent
_OWN_KEYS = ("table", "figure", "plot", "only", "small")
_CROSS_TARGETS = ("amazon to sst2, imdb", "mnli to sick, snli")


@dataclass(frozen=True)
class Part:
    """Which of a paper's experiments to run, and at what size. `changes` are keys of a spec."""

    tables: Sequence[str] = ()
    data: Sequence[str] = ()
    methods: Sequence[str] = ()
    small: bool = False
    changes: Spec = field(default_factory=dict)


def tables_of(paper: str) -> list[str]:
    """The names of its tables and figures."""
    return list(dict.fromkeys(each["table"] for each in _experiments(paper)))


def reproduce(
    paper: str, folder: Path, part: Part, spread: Spread = one_by_one, *, force: bool = False
) -> list[ResultTable]:
    """Return the tables. The runs, and each table as it is finished, go into a folder."""
    require_extra("train", "Reproducing a paper")
    chosen = list(chosen_studies(paper, part))
    if not chosen:
        raise AfieldError(f"No table of {paper} has that data and method. Ask for more.")
    store = RunStore(folder, force=force)
    for name in {spec["table"] for spec, _ in chosen}:
        store.check_tables(name)
    published = read_spec(_HOME / f"{paper.lower()}_published.toml")
    tables = []
    for name, group in groupby(chosen, lambda pair: pair[0]["table"]):
        experiments: dict[str, Scores] = {}
        figures = []
        for spec, study in group:
            picture = folder / f"{re.sub(r'[^a-z0-9]+', '-', study.title.lower())}.png"
            if "figure" in spec:
                log.info("%s: drawing.", study.title)
                figures.append(
                    _figure(spec["figure"], study, picture, published.get(study.title, {}))
                )
                store.write_table(f"{name}.md", "\n\n".join(each.markdown() for each in figures))
                continue
            experiments |= run_studies([study], store, spread)
            if spec.get("plot") and experiments[study.title].results:
                score_bars(study.title, experiments[study.title], picture)
        if experiments:
            evaluation = Evaluation(_beside(experiments, published), {"paper": paper} | vars(part))
            store.write_tables(name, evaluation)
            tables += evaluation.tables()
        tables += figures
    return tables


def _experiments(paper: str) -> list[Spec]:
    if paper.lower() not in PAPERS:
        raise AfieldError(f"There is no paper {paper!r}. Choose from {', '.join(PAPERS)}.")
    return experiments_of(read_spec(_HOME / f"{paper.lower()}.toml"))


def chosen_studies(paper: str, part: Part) -> Iterator[tuple[Spec, Study]]:
    """Those that a part asks for, each with its experiment's keys."""
    names, data = ({name.lower() for name in given} for given in (part.tables, part.data))
    if unknown := names - set(known := tables_of(paper)):
        raise AfieldError(f"{paper} has no table {min(unknown)!r}. Choose from {', '.join(known)}.")
    methods = {method_class(name).name for name in part.methods}
    specs = [spec for whole in _experiments(paper) if (spec := _sized(whole, part))]
    keys = [{k: v for k, v in spec.items() if k not in _OWN_KEYS} for spec in specs]
    for spec, studies in zip(specs, studies_of(keys, Path()), strict=True):
        for study in studies if not names or spec["table"] in names else ():
            entries = [e for e in study.entries if not methods or e.method.name in methods]
            if entries and (not data or study.data in data):
                yield spec, replace(study, entries=entries)


def _sized(whole: Spec, part: Part) -> Spec | None:
    """An experiment as this part runs it, if it does."""
    size = "small" if part.small else "full"
    if whole.get("only", size) != size:
        return None
    spec = merged(merged(whole, whole["small"] if part.small else {}), part.changes)
    if "name" in whole and "encoder" in part.changes:  # such a name is that of an encoder
        spec["name"] = f"{whole['name']}, but on {Path(spec['encoder']).name}"
    return {"name": spec["table"]} | spec


def _figure(name: str, study: Study, picture: Path, published: Spec) -> ResultTable:
    """A figure shows the first seed, with the settings as they are given."""
    try:
        experiment = study.open()
        fits = experiment.plan(study.entries, study.seeds[:1])
        lines, notes = FIGURES[name](FigureInputs(experiment, fits, picture, published))
    except Exception as error:  # such as too little memory; the other figures go on
        return ResultTable(study.title, [], [f"Failed: {error}"], failed=True)
    notes += [f"{note}." for note in experiment.training.notes]
    notes += ["In brackets: the published figure."] * bool(published)
    return ResultTable(study.title, lines, notes + [f"See {picture.name}."] * picture.exists())


def _beside(experiments: dict[str, Scores], published: Spec) -> dict[str, Scores]:
    every = experiments | _cross_dataset_means(experiments, published)
    return {title: replace(s, published=published.get(title, {})) for title, s in every.items()}


def _cross_dataset_means(experiments: dict[str, Scores], published: Spec) -> dict[str, Scores]:
    """For most methods the CO4S paper gives only the mean over the targets of two experiments."""
    joined = {}
    for title in (title for title in published if title.endswith("cross-dataset targets")):
        name = title.partition(":")[0]
        first, second = (experiments.get(f"{name}: {targets}") for targets in _CROSS_TARGETS)
        if first and second and first.results and second.results:
            joined[title] = replace(
                first,
                results=first.results + second.results,
                failures=first.failures + second.failures,
                notes=list(dict.fromkeys(first.notes + second.notes)),
            )
    return joined
