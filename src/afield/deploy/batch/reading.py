"""Data and tables of labels, read as a model takes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.assessment import Assessment
from afield.classifier import Classifier
from afield.deploy.batch.sampling import Sample, by_domain
from afield.errors import AfieldError, listing
from afield.io.classes import has_label
from afield.io.dataset import Dataset
from afield.io.inputs import Hashes, Inputs
from afield.io.labels import label_key
from afield.io.options import Purpose, ReadOptions
from afield.io.reading import read_with


def reading_for(model: Classifier, given: ReadOptions, purpose: Purpose = "predict") -> ReadOptions:
    """How to read a table for this model, which remembers the columns that it was fitted on."""
    columns, multi_label = model.model_.summary.columns, model.model_.label_space.multi_label
    return replace(given, purpose=purpose, remembered=columns, multilabel=multi_label)


def reading_for_labels(model: Classifier, data: ReadOptions) -> ReadOptions:
    """How to read a table of labels. The columns that were named for the data are tried first."""
    options = reading_for(model, ReadOptions(), "any")
    return replace(options, remembered={**options.remembered, **data.columns})


@dataclass(frozen=True, eq=False)
class LabelTable:
    """The user's labels. Rows match by content, and a later label replaces an earlier one."""

    inputs: Inputs
    labels: NDArray[Any]
    domains: NDArray[Any]  # as `label_key` spells them; "" where a table names none

    @classmethod
    def read(
        cls, model: Classifier, paths: Sequence[str], reading: ReadOptions
    ) -> "LabelTable | None":
        """Join these tables, if there are any."""
        options = reading_for_labels(model, reading)
        tables = [cls.of(model, read_with([path], options), path) for path in paths]
        return sum(tables[1:], tables[0]) if tables else None

    @classmethod
    def of(cls, model: Classifier, data: Dataset, name: str) -> "LabelTable":
        """The labelled rows of a table, which must have some."""
        inputs = model.model_.inputs(data.inputs)
        if data.labels is None or not (rows := has_label(data.labels) & inputs.present).any():
            raise AfieldError(f"No row of {name} has a label. Fill in its label column, and save.")
        domains = np.full(len(data), None) if data.domains is None else data.domains
        keys = np.array([label_key(domain) for domain in domains[rows]], dtype=object)
        return cls(inputs[rows], data.labels[rows].astype(object), keys)

    def __add__(self, later: "LabelTable") -> "LabelTable":
        labels, domains = ([vars(t)[name] for t in (self, later)] for name in ("labels", "domains"))
        inputs = Inputs.concatenate([self.inputs, later.inputs])
        return LabelTable(inputs, np.concatenate(labels), np.concatenate(domains))

    def labels_for(self, inputs: Inputs, domain: str) -> NDArray[Any]:
        """Each input's label, or None. One that was given for this domain comes first."""
        order = np.argsort(self.domains == label_key(domain), kind="stable")
        hashes = self.inputs.content_hashes()[order].tolist()
        known = dict(zip(hashes, self.labels[order], strict=True))
        found = map(known.get, inputs.content_hashes().tolist())
        return np.fromiter(found, dtype=object, count=len(inputs))

    def further_rows(self, model: Classifier, domain: str, in_data: Hashes, own: Hashes) -> Inputs:
        """The rows that teach a domain without being in it, given the data's hashes and its own.

        They are those that the data lacks, unless they name another domain, and those that show a
        new class, or that no class fits.
        """
        hashes, space = self.inputs.content_hashes(), model.model_.label_space
        for_domain = np.isin(self.domains, ["", label_key(domain)]) | (domain == "")
        teaching = (for_domain & ~np.isin(hashes, in_data)) | space.has_other_label(self.labels)
        return self.inputs[teaching & ~np.isin(hashes, own)]


def assess_domain(
    model: Classifier,
    sample: Sample,
    table: LabelTable | None,
    in_data: Hashes,
    *,
    balance: Mapping[Any, Any] | None = None,
    keep: bool = False,
) -> Assessment:
    """Teach and check the model on one domain. The sample holds all of its labelled rows.

    `in_data` has the hashes of the table's rows that occur in any domain of the data.
    """
    inputs, labels = sample.inputs, None
    if table:
        labels = table.labels_for(inputs, sample.domain)
        taught = taught_from_elsewhere(model, table, sample.domain, in_data, inputs)
        model, keep = taught, keep and taught is model
    return Assessment(model, inputs, labels, rows=sample.rows, balance=balance, keep=keep)


def taught_from_elsewhere(
    model: Classifier, table: LabelTable, domain: str, in_data: Hashes, inputs: Inputs
) -> Classifier:
    """The model with the table's rows that are not among a domain's `inputs`, to adapt again."""
    further = table.further_rows(model, domain, in_data, inputs.content_hashes())
    if not len(further):
        return model
    labels = table.labels_for(further, domain)
    if model.model_.label_space.indicators(table.labels)[0].any():
        # The table has known classes too, so its new ones are no misspelling of them.
        space = model.model_.label_space.including(labels)
        model = model.with_model(replace(model.model_, label_space=space))
    return model.adapt(further, labels)


def domain_rows(data: Dataset, only: str | None, name: str) -> tuple[str, NDArray[Any]]:
    """The name and the rows of a table's one domain, or of the one that is named."""
    domains = by_domain(data)
    named = sorted(filter(None, domains))
    if only is None and len(named) > 1:
        raise AfieldError(
            f"An adapted model serves one domain, but {name} has {listing(named)}. Choose one "
            "with `only=`, or use predict, which adapts to each."
        )
    if only is None or not named:
        return only or "".join(named), np.arange(len(data))
    for domain, rows in domains.items():
        if label_key(domain) == label_key(only):
            return domain, rows
    raise AfieldError(f"{name} has no domain {only!r}; it has {listing(named)}.")
