"""What Ray adds to `predict`, on Linux: `python benchmarks/cluster.py [ROWS]`.

One process and a local Ray label the same Parquet shards on the same cores, each with no features
in its cache. A run on a few rows gives the fixed cost, and the difference gives the rate.
As in any run, one process stores its features in the cache, and Ray's last pass does not.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl
from sets import DATA, print_row

import afield
from afield.encoders.threads import thread_count

FEW, FITTED, SHARDS = 400, 600, 8
GOAL = 10**8
WAYS = {"One process": [], "Ray": ["--ray"]}


def prepare(rows: int) -> None:
    """Fit a default model, and write the shards of one new domain, with no text twice."""
    tweets = pl.read_parquet(DATA / "text" / "airline_tweets.parquet")
    tweets = tweets.unique("text", keep="first", maintain_order=True)
    tweets = tweets.sample(fraction=1, shuffle=True, seed=0)
    source, new = tweets[:FITTED], tweets[FITTED:].select("text")
    if not FEW < rows <= len(new):
        sys.exit(f"ROWS must be above {FEW} and at most {len(new)}.")
    os.environ["AFIELD_CACHE"] = str(Path("compiled").absolute())
    afield.Classifier().fit(source["text"], source["label"], source["domain"]).save("model")
    for count in (FEW, rows):
        Path(str(count)).mkdir()
        for number, shard in enumerate(new[:count].iter_slices(-(-count // SHARDS))):
            shard.write_parquet(f"{count}/{number}.parquet")


def seconds_for(rows: int, way: str) -> float:
    """A whole command. Its cache holds the compiled encoder, and no features of these rows."""
    cache = shutil.copytree("compiled", Path(f"cache {way} {rows}").absolute())
    command = ["-m", "afield", "predict", "model", str(rows), "-o", f"{way} {rows}/", *WAYS[way]]
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, *command],
        env=os.environ | {"AFIELD_CACHE": str(cache)},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    return time.perf_counter() - started


def main(rows: int) -> None:
    """Print both ways' times, and what they imply."""
    prepare(rows)
    cores, rates = thread_count(), {}
    print_row([f"{cores} cores", f"{FEW} texts, s", f"{rows:,} texts, s", "Further texts a second"])
    for way in WAYS:
        few, many = seconds_for(FEW, way), seconds_for(rows, way)
        if many <= few:
            sys.exit("The larger run was no slower. Use a quiet machine, or more ROWS.")
        rates[way] = (rows - FEW) / (many - few)
        print_row([way, few, many, rates[way]])
    alone, spread = (pl.read_parquet(f"{way} {rows}") for way in WAYS)
    if not alone.equals(spread):
        sys.exit("The two outputs differ.")
    overhead = rates["One process"] / rates["Ray"] - 1
    print(f"\nThe outputs are equal. Ray changes the time for a further text by {overhead:+.0%}.")
    core_hours = GOAL / rates["Ray"] * cores / 3600
    print(f"{GOAL:,} such texts: {core_hours:,.0f} core-hours on Ray. If the rate a core holds:\n")
    print_row(["Cores", "Hours"])
    for count in (16, 64, 256, 1024):
        print_row([count, core_hours / count])


if __name__ == "__main__":
    DATA = DATA.resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(int(sys.argv[1]) if sys.argv[1:] else 6000)
