"""Set up a virtual environment in .venv, then run `demo`, `test` or `check` in it."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PROGRAMS = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")
TASKS = {
    "demo": ["afield demo"],
    "test": ["pytest -q -n 2 --dist loadfile"],
    "check": ["ruff check", "ruff format --check", "mypy", "lint-imports"],
}


def call(command: str) -> None:
    """Run one of the environment's programs, and stop if it fails."""
    program, *arguments = command.split()
    if status := subprocess.call([PROGRAMS / program, *arguments], cwd=ROOT):
        sys.exit(status)


def set_up() -> None:
    """Install the package, unless it is installed as pyproject.toml now describes it."""
    wanted, stamp = (ROOT / "pyproject.toml").read_bytes(), ROOT / ".venv" / "installed.toml"
    if not stamp.exists() or stamp.read_bytes() != wanted:
        venv.create(ROOT / ".venv", with_pip=True, symlinks=os.name != "nt")
        call("python -m pip install --editable .[dev]")
        stamp.write_bytes(wanted)


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in TASKS:
        sys.exit(f"Usage: python run.py {'|'.join(TASKS)}")
    set_up()
    if sys.argv[1] == "test":  # two processes, whose maths libraries would fight for the cores
        os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    for step in TASKS[sys.argv[1]]:
        call(step)
