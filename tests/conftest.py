import functools
import os
import sys
from types import SimpleNamespace

import pytest
from hypothesis import settings
from samples import reviews, write_photos

import afield
from afield import cli

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["AFIELD_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AFIELD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny encoder, by its family's name."""
    from tiny_encoders import build

    return functools.cache(lambda name: build(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def text_model(tiny):
    table = reviews(600)
    return afield.Classifier(tiny("bert")).fit(table["text"], table["label"], table["domain"])


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos")


@pytest.fixture
def encoded(monkeypatch):
    """The rows that a compiled encoder has been asked to compute, as (key, depth)."""
    from afield.encoders.compiled.runtime import CompiledRuntime

    seen, advance = [], CompiledRuntime.advance

    def watched(self, rows, taps, depth):
        seen.extend((row.key, depth) for row in rows)
        advance(self, rows, taps, depth)

    monkeypatch.setattr(CompiledRuntime, "advance", watched)
    return seen


@pytest.fixture
def run(capfd, monkeypatch, tmp_path):
    """Run a command in the test's folder, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments, status=0):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["afield", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        out, err = capfd.readouterr()
        assert (ended.value.code or 0) == status, err
        return SimpleNamespace(out=out, err=err)

    return command
