"""Set up a virtual environment, then run `demo`, `test`, `check` or `wheel` in it."""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
# What each task installs, and what it runs.
TASKS = {
    "demo": (".", ["afield demo"]),
    "test": (".[dev]", ["pytest -q -n 2 --dist loadfile"]),
    "check": (".[dev]", ["ruff check", "ruff format --check", "mypy", "lint-imports"]),
}


def call(environment: Path, program: str, *arguments: str | Path) -> None:
    """Run one of an environment's programs, and stop if it fails."""
    programs = environment / ("Scripts" if os.name == "nt" else "bin")
    if status := subprocess.call([programs / program, *arguments], cwd=ROOT):
        sys.exit(status)


def create(environment: Path) -> None:
    """Make an environment that has pip, or keep the one that is there."""
    venv.create(environment, with_pip=True, symlinks=os.name != "nt")


def install(target: str) -> None:
    """Install the package, unless it is installed as pyproject.toml now describes it."""
    project, stamp = ROOT / "pyproject.toml", VENV / f"installed{target}.toml"
    if not stamp.exists() or stamp.read_bytes() != project.read_bytes():
        create(VENV)
        call(VENV, "python", "-m", "pip", "install", "--editable", target)
        shutil.copyfile(project, stamp)


def try_wheel() -> None:
    """Build the wheel, install it with no extra in a new environment, and do users' jobs there."""
    with tempfile.TemporaryDirectory() as folder:
        core = Path(folder, "core")
        create(core)
        call(core, "python", "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, ".")
        call(core, "python", "-m", "pip", "install", "--quiet", *Path(folder).glob("*.whl"))
        call(core, "python", "tests/core_install.py")


if __name__ == "__main__":
    task = " ".join(sys.argv[1:])
    if task == "wheel":
        try_wheel()
    elif task in TASKS:
        target, steps = TASKS[task]
        install(target)
        if task == "test":  # two processes, whose maths libraries would fight for the cores
            os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
        for step in steps:
            call(VENV, *step.split())
    else:
        sys.exit(f"Usage: python run.py {'|'.join(TASKS)}|wheel")
