"""The docs' Python examples run."""

import re
from pathlib import Path

import pytest
from samples import reviews

from afield.encoders import choice

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["README.md", "docs/usage.md"])
def test_the_examples_run(page, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(choice, "ENGLISH_TEXTS", tiny("bert"))
    monkeypatch.chdir(tmp_path)
    new = reviews(40, seed=1)
    reviews(90).write_csv("labelled.csv")
    new.select("text").write_csv("new.csv")
    names = {}
    exec(
        "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)), names
    )
    assert (names["labels"] == new["label"].to_numpy()).mean() > 0.8
