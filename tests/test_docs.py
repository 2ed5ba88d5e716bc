"""The docs' examples run."""

import re
from pathlib import Path

import pytest
from samples import reviews

import afield
from afield.encoders import choice
from afield.methods.registry import METHODS, make_method

ROOT = Path(__file__).parents[1]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


@pytest.fixture
def new(tiny, tmp_path, monkeypatch):
    """Write the files that the examples name."""
    monkeypatch.setattr(choice, "ENGLISH_TEXTS", tiny("bert"))
    monkeypatch.chdir(tmp_path)
    table = reviews(40, seed=1)
    reviews(90).write_csv("labelled.csv")
    table.select("text").write_csv("new.csv")
    return table


def run_page(page):
    names = {"__name__": __name__}
    exec("\n".join(examples(page, "python")), names)
    return names


@pytest.mark.parametrize("page", ["README.md", "docs/usage.md", "docs/methods.md"])
def test_the_examples_predict(page, new):
    assert (run_page(page)["labels"] == new["label"].to_numpy()).mean() > 0.7


def test_the_reports_example_runs(new):
    run_page("docs/usage.md")
    run_page("docs/report.md")
    assert "Expected accuracy" in Path("report.html").read_text("utf-8")


def test_the_evaluation_examples_run(new):
    run_page("docs/evaluation.md")
    assert "| co4s | mean" in Path("table.md").read_text("utf-8")
    Path("spec.toml").write_text(examples("docs/evaluation.md", "toml")[0])
    first, second = afield.sweep("spec.toml", "out").experiments.values()
    assert (len(first.results), first.failures, second.failures) == (4 * 2 * 2 * 3, [], [])


def test_every_setting_is_in_the_methods_page():
    page = (ROOT / "docs/methods.md").read_text("utf-8")
    for name in METHODS.keys() - {"auto"}:
        assert not [word for word in (name, *vars(make_method(name))) if f"`{word}`" not in page]


def test_links_lead_to_files():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for link in re.findall(r"\]\(([\w./]+)[#)]", page.read_text("utf-8")):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
