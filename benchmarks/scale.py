"""Time and peak memory of whole commands, on Linux: `python benchmarks/scale.py flat limits`."""

import gzip
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from peers import seconds
from PIL import Image
from sets import DATA, print_row

COMMAND = "import afield.cli; afield.cli.main()"
PEAK = """import atexit, pathlib
atexit.register(lambda: pathlib.Path('peak').write_text(open('/proc/self/status').read()))"""


def run(arguments: str, program: str = COMMAND, *, refused: bool = False) -> None:
    """Run a process. One that must be refused gets 2 GB of memory and 20 s of processor time."""

    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    command = [sys.executable, "-c", f"{PEAK}\n{program}", *arguments.split()]
    time, done = seconds(
        lambda: subprocess.run(
            command, capture_output=True, text=True, preexec_fn=cap if refused else None
        )
    )
    if done.returncode != 2 * refused:
        raise RuntimeError(done.stderr)
    megabytes = int(Path("peak").read_text().split("VmHWM:")[1].split()[0]) * 1024 // 10**6
    print_row([arguments, time, megabytes, done.stderr.strip()[-150:] if refused else ""])


def texts(name: str) -> pl.DataFrame:
    """A text set, without its splits."""
    return pl.read_parquet(DATA / "text" / f"{name}.parquet").drop("split", strict=False)


def flat() -> None:
    """Ever more rows. One layer is read, to leave the cost of all else in plain view."""
    tweets = texts("airline_tweets").with_columns(pl.col("text").str.slice(0, 50))
    tweets[:1000].write_csv("train.csv")
    run("fit train.csv -o model --readout 1:mean")
    for rows in (20_000, 200_000, 2_000_000):
        many = tweets.sample(rows, with_replacement=True, seed=0).with_row_index()
        commands = ["predict model"] + ["embed --readout 1:mean"] * (rows <= 200_000)
        for number, command in enumerate(commands):
            distinct = pl.format(f"{rows + number} {{}} {{}}", "index", "text")
            many.select("domain", text=distinct).write_csv(f"{rows}.csv")
            run(f"{command} {rows}.csv -o out.parquet --force")


def million() -> None:
    """Fit on 1,536 MB of precomputed features."""
    program = (
        "import numpy as np, afield\n"
        "x = np.random.default_rng(0).standard_normal((10**6, 384), dtype=np.float32)\n"
        "y = np.arange(10**6) % 5\n"
        "x[:, 0] += y\n"
        "afield.Classifier().fit(x, y, np.arange(10**6) % 4)"
    )
    run("fit-a-million-rows", program)


def limits() -> None:
    """Input past each limit."""
    Path("text.csv").write_text("text,label\n" + "word " * 2_000_000 + ",a\nb,c\n")
    Path("columns.csv").write_text(("x," * 200_000 + "x\n") * 3)
    Path("classes.csv").write_text("text,label\n" + "".join(f"a b,c{n}\n" for n in range(200_000)))
    Path("nesting.jsonl").write_text('{"text": "a", "label": ' + "[" * 10**5 + "]" * 10**5 + "}\n")
    with gzip.open("bomb.csv.gz", "wb", 1) as file:
        for _ in range(1000):
            file.write(bytes(10**6))
    for name in ("text.csv", "columns.csv", "classes.csv", "nesting.jsonl", "bomb.csv.gz"):
        run(f"fit {name} -o refused", refused=True)
    for label in "ab":
        Path("pixels", label).mkdir(parents=True)
        Image.new("1", (20_000, 20_000)).save(f"pixels/{label}/huge.png")
    run("fit pixels -o refused", refused=True)


def kinds() -> None:
    """Each command on a small and a larger file of each kind."""
    for name, table in (
        ("tweets", texts("pheme")),
        ("long", texts("imdb")),
        ("pairs", texts("snli")),
    ):
        table[:100].drop("domain").write_csv(f"{name}-100.csv")
        table[100:600].drop("domain").write_csv(f"{name}-500.csv")
        table[600:610].drop("domain").write_csv(f"{name}-10.csv")
        run(f"fit {name}-100.csv -o {name}")
        run(f"predict {name} {name}-10.csv -o out.csv")
        run(f"predict {name} {name}-500.csv -o out.xlsx")
    run("adapt tweets tweets-500.csv -o adapted")
    photos = sorted((DATA / "images" / "PACS" / "photo").glob("[dh]o*/*"))[::11]
    for number, photo in enumerate(photos[:60]):
        folder = Path("new" if number % 2 else "photos", photo.parent.name)
        folder.mkdir(parents=True, exist_ok=True)
        large = np.asarray(Image.open(photo).resize((4000, 3000)))
        grain = np.random.default_rng(0).integers(0, 8, large.shape, np.uint8)
        Image.fromarray(large ^ grain).save(folder / f"{number}.jpg", quality=92)
    run("fit photos -o camera")
    run("predict camera new -o photos.csv")


if __name__ == "__main__":
    DATA = DATA.resolve()
    cases = {case.__name__: case for case in (flat, million, limits, kinds)}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["AFIELD_CACHE"] = str(Path(folder, "cache"))
        print_row(["Command", "Seconds", "Peak MB", "Message"])
        for name in sys.argv[1:] or cases:
            cases[name]()
