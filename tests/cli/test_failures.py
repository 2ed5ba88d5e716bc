"""Kills, full disks and a damaged cache lose nothing."""

import itertools
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from samples import World, reviews

import afield
from afield import Classifier

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX limits and permissions")
NEW = reviews(300, seed=5)["text"]


@pytest.fixture
def commands(tiny, text_model, tmp_path, empty_cache):
    """Each command that writes, with an earlier version of its output in place."""
    reviews(900, seed=3).write_csv(tmp_path / "all.csv")
    reviews(900, seed=3).drop("domain").write_csv(tmp_path / "one.csv")
    text_model.save(tmp_path / "model")
    Classifier().fit(*World().draw(20)).save(tmp_path / "out")
    for name in ("out.csv", "out.parquet"):
        (tmp_path / name).write_text("earlier")
    return {
        "fit": ["fit", "all.csv", "--encoder", tiny("bert"), "-o", "out"],
        "adapt": ["adapt", "model", "one.csv", "-o", "out"],
        "predict": ["predict", "model", "all.csv", "--force", "-o", "out.csv"],
        "embed": ["embed", "all.csv", "--encoder", tiny("bert"), "--force", "-o", "out.parquet"],
    }


def start(arguments, folder, **options):
    command = [sys.executable, "-m", "afield", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=folder, **pipes, **options)


def state(output):
    if output.is_dir():
        return afield.load(output).classes_.tolist()
    return output.read_bytes()


@pytest.mark.parametrize("name", ["fit", "adapt", "predict", "embed"])
def test_a_killed_command_leaves_the_earlier_or_the_new_output(
    name, commands, tmp_path, empty_cache
):
    output = tmp_path / commands[name][-1]
    earlier, seen = state(output), []
    for delay in np.random.default_rng(0).uniform(0.1, 0.5, 3).cumsum():
        shutil.rmtree(empty_cache, ignore_errors=True)
        with start(commands[name], tmp_path) as process:
            time.sleep(delay + 0.3)
            process.kill()
        seen.append(state(output))
    process = start(commands[name], tmp_path)
    error = process.communicate()[1]
    assert process.returncode == 0, error
    assert state(output) != earlier
    assert all(found in (earlier, state(output)) for found in seen)


def test_a_save_that_stops_at_any_step_leaves_a_whole_model(tmp_path, monkeypatch):
    old, new = (Classifier().fit(*World(classes).draw(30)) for classes in (2, 3))
    replace, found = Path.replace, []
    for last in range(3):
        old.save(tmp_path / "model")
        steps = itertools.count()

        def stopping(self, target, steps=steps, last=last):
            if next(steps) == last:
                raise KeyboardInterrupt
            return replace(self, target)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Path, "replace", stopping)
            new.save(tmp_path / "model")
        found.append(len(afield.load(tmp_path / "model").classes_))
    assert found == [2, 2, 3]


@posix
@pytest.mark.parametrize("name", ["fit", "adapt", "predict", "embed"])
def test_a_full_disk_gets_a_message_and_leaves_the_earlier_output(name, commands, tmp_path):
    import resource

    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))

    output = tmp_path / commands[name][-1]
    earlier = state(output)
    process = start(commands[name], tmp_path, preexec_fn=no_room)
    error = process.communicate()[1]
    assert process.returncode == 2, error
    assert "was not written" in error
    assert state(output) == earlier


@posix
@pytest.mark.parametrize("arguments", [["predict", "model", "all.csv"], ["fit", "--help"]])
@pytest.mark.usefixtures("commands")
def test_a_short_write_to_standard_output_is_an_error(arguments, tmp_path):
    import resource

    with (tmp_path / "printed").open("w") as file:
        done = subprocess.run(
            [sys.executable, "-u", "-m", "afield", *arguments],
            cwd=tmp_path,
            stdout=file,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (512, 512)),
        )
    assert (done.returncode, b"too large" in done.stderr) == (2, True)


def test_no_input_is_encoded_twice(text_model, empty_cache, encoded):
    text_model.predict([*NEW[:100], *NEW[:100]])
    assert len(encoded) == len(set(encoded))
    done = {key for key, _ in encoded}
    encoded.clear()
    text_model.predict(NEW)
    assert encoded
    assert done.isdisjoint(key for key, _ in encoded)


@pytest.mark.parametrize("damage", ["entries", "file", "deleted", "unusable"])
def test_the_cache_never_changes_an_answer(damage, text_model, empty_cache):
    wanted, file = text_model.predict_proba(NEW), empty_cache / "cache.sqlite"
    if damage == "entries":
        with closing(sqlite3.connect(file)) as database, database:
            database.execute("UPDATE entries SET value = zeroblob(length(value))")
    elif damage == "file":
        file.write_bytes(b"nonsense" * 5000)
    else:
        shutil.rmtree(empty_cache)
        if damage == "unusable":
            empty_cache.write_text("a file")
    np.testing.assert_array_equal(text_model.predict_proba(NEW), wanted)


def test_two_processes_share_the_cache(commands, tmp_path):
    processes = [start(commands["predict"][:-2], tmp_path) for _ in range(2)]
    (first, notes), (second, more) = (process.communicate() for process in processes)
    assert first == second
    assert first.count("\n") == 901
    assert "cache" not in notes + more


@posix
def test_the_cache_is_private_bounded_and_holds_no_text(text_model, empty_cache, monkeypatch):
    monkeypatch.setenv("AFIELD_CACHE_GB", "0.0002")
    text_model.predict(reviews(4000)["text"])
    (file,) = empty_cache.iterdir()
    assert (empty_cache.stat().st_mode | file.stat().st_mode) & 0o077 == 0
    assert file.stat().st_size < 500_000
    assert b"lovely" not in file.read_bytes()
