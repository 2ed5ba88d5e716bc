"""Users' jobs in an environment that has the wheel and no extra; `python run.py wheel` runs it."""

import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import polars as pl
from samples import write_photos

import afield

MAX_MEGABYTES = 700


def run(command, status=0):
    done = subprocess.run(
        [sys.executable, "-m", "afield", *command.split()], capture_output=True, text=True
    )
    assert done.returncode == status, f"afield {command}\n{done.stderr}"
    return done.stdout + done.stderr


def accuracy(table):
    rows = pl.read_csv(table)
    return (rows["prediction"] == rows["label"]).mean()


def check_size():
    assert not [name for name in ("torch", "transformers", "matplotlib") if find_spec(name)]
    files = [file for file in Path(sys.prefix).rglob("*") if not file.is_symlink()]
    total = sum(file.stat().st_size for file in files) / 1e6
    # Bytecode is a cache, which pip writes at once and other installers on first use.
    installed = sum(file.stat().st_size for file in files if file.suffix != ".pyc") / 1e6
    sys.stdout.write(f"The core install takes {installed:.0f} MB, {total:.0f} with bytecode.\n")
    assert installed < MAX_MEGABYTES


def check_texts():
    assert "before the labels" in run("demo")
    tickets = pl.read_csv(Path(afield.__file__).with_name("demo.csv"))
    tickets.filter(pl.col("domain") != "games").write_csv("labelled.csv")
    tickets.filter(domain="games").write_csv("new.csv")
    run("fit labelled.csv -o model")
    run("predict model new.csv -o out.csv")
    assert accuracy("out.csv") > 0.65
    run("predict model new.csv --labels new.csv --min-accuracy 0.9 -o out.xlsx")
    run("report model new.csv -o report.html")
    run("export model -o exported")
    run("evaluate labelled.csv")
    for command in ("fit labelled.csv -o m --tune 2", "fit labelled.csv -o m --method co4s"):
        assert 'pip install ".[train]"' in run(command, status=2)
    assert 'pip install ".[train]"' in run("predict model new.csv --device cuda", status=2)
    assert 'pip install ".[serve]"' in run("serve model", status=2)


def check_images():
    write_photos(Path("photos"))
    run("fit photos/day photos/dusk -o photo-model")
    run("predict photo-model photos/night -o photos.csv")
    rows = pl.read_csv("photos.csv")
    assert sum(label in path for path, label in rows["path", "prediction"].rows()) >= 10


def check_stored_models():
    model = afield.load(Path(__file__).parent / "fixtures" / "format_2" / "ddn")
    assert model.predict([[0.0] * model.n_features_in_])[0] in model.classes_


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["AFIELD_CACHE"] = str(Path(folder, "cache"))
        for check in (check_size, check_texts, check_images, check_stored_models):
            check()
