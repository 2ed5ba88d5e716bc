"""afield beside its peers: `python benchmarks/speed.py [CASE...] [--released CHECKOUT]`.

Each timing of ours starts with no features in the cache, and the encoder already compiled.
Predictions include the correction and the unknown score, and are the median of three rounds, taken
in turns. A peer's time grows in step with the rows, so it is scaled up from a random sample, on
which both sides are also scored. `--released` adds an earlier afield, on all the rows.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import peers
import polars as pl
from peers import LENGTH, seconds
from sets import DATA, E5, Rows, print_row, read, score

import afield
from afield.io.inputs import as_inputs

SETFIT_STEPS = 50
SOURCE_ROWS = 2000
PEER_TEXTS, PEER_IMAGES = 1000, 300
_scratch = tempfile.TemporaryDirectory()
SCRATCH = Path(_scratch.name)
OPTIONS = argparse.Namespace(released=None, rounds=3, most=None)
RATIOS: dict[str, list[float]] = defaultdict(list)  # each peer's, on the large files

RELEASED = """
import os, pickle, sys, tempfile, time, afield
source, labels, domains, target, length = pickle.load(sys.stdin.buffer)
model = afield.Classifier(max_length=length).fit(source, labels, domains)
with tempfile.TemporaryDirectory() as os.environ["AFIELD_CACHE"]:
    model.adapt(source[:8]).predict(source[:8])
    start = time.perf_counter()
    found = model.adapt(target).predict(target)
    pickle.dump((time.perf_counter() - start, found), sys.stdout.buffer)
"""


def cold(work: Any, warm_up: Rows) -> tuple[float, Any]:
    """Time some work on an empty cache, once fitting a few other rows has opened every layer."""
    for exact in (False, True):
        os.environ["AFIELD_CACHE"] = tempfile.mkdtemp(dir=SCRATCH)
        afield.Classifier(exact=exact).fit(warm_up.inputs, warm_up.labels)
    return seconds(work)


def report(work: str, peer: str, ours: float, theirs: float, scores: str = "") -> None:
    """Print one comparison, in seconds."""
    print_row([work, peer, f"{ours:.3g}", f"{theirs:.3g}", f"{theirs / ours:.2f}x", scores])


def fit(rows: Rows, **settings: Any) -> afield.Classifier:
    """A model with default settings."""
    return afield.Classifier(**settings).fit(rows.inputs, rows.labels, rows.domains)


def predict(model: afield.Classifier, rows: Rows) -> np.ndarray:
    """With the correction."""
    return model.adapt(rows.inputs).predict(rows.inputs)


@cache
def amazon() -> tuple[Rows, Rows, Rows]:
    """Three Amazon domains, the fourth, and a few other texts."""
    rows = read("amazon")
    return rows[rows.domains != "kitchen"], rows[rows.domains == "kitchen"], read("sst2")[:8]


def sample(rows: Rows, count: int) -> Rows:
    """So many of the rows, in a fixed random order."""
    return rows.at_most(min(count, OPTIONS.most or count), np.zeros(len(rows)))


def items(rows: Rows) -> list[str]:
    """Texts or paths, as the peers take them."""
    return list(map(str, rows.inputs.items))


def table_rows(table: pl.DataFrame) -> Rows:
    """The texts and labels of a table, as one domain."""
    return Rows(as_inputs(table["text"].to_list()), table["label"].to_numpy(), np.zeros(len(table)))


def table(name: str) -> pl.DataFrame:
    """A text set, with all its splits."""
    return pl.read_parquet(DATA / "text" / f"{name}.parquet")


def run_released(source: Rows, target: Rows) -> tuple[float, np.ndarray]:
    """The earlier version's time and answers. Its cache keeps only the source."""
    given = (items(source), source.labels, source.domains, items(target), LENGTH)
    paths = {"PYTHONPATH": OPTIONS.released / "src", "AFIELD_CACHE": SCRATCH / "released"}
    command = [sys.executable, "-c", RELEASED]
    return pickle.loads(
        subprocess.check_output(command, input=pickle.dumps(given), env=os.environ | paths)
    )


def side_by_side(work: str, source: Rows, target: Rows, rivals: dict[str, Any]) -> dict[str, float]:
    """Print the times to predict the target, and return each peer's over ours."""
    is_text = source.inputs.kind == "text"
    model = fit(source, max_length=LENGTH if is_text else None)
    shown = target[: PEER_TEXTS if is_text else PEER_IMAGES]
    times, answers = defaultdict(list), {}
    for _ in range(OPTIONS.rounds):
        time, found = cold(partial(predict, model, target), source[:8])
        times["afield"].append(time)
        for name, encode in rivals.items():
            encode(items(source[:8]))
            time, answers[name] = seconds(partial(encode, items(shown)))
            times[name].append(time * len(target) / len(shown))
        if OPTIONS.released and is_text:
            time, earlier = run_released(source, target)
            times["released"].append(time)
    medians = {name: float(np.median(each)) for name, each in times.items()}
    ours = medians.pop("afield")
    for name, theirs in medians.items():
        if name == "released":
            scores = [score(target.labels, labels) for labels in (found, earlier)]
        else:
            scores = [score(shown.labels, found[: len(shown)])]
        if is_text and name in rivals:
            head = peers.logistic_head(rivals[name](items(source)), source.labels)
            scores.append(score(shown.labels, head.predict(answers[name])))
        in_words = " to ".join(f"{each:.1f}" for each in scores)
        report(f"{work}, {len(target):,}", name, ours, theirs, in_words)
    return {name: theirs / ours for name, theirs in medians.items()}


def predict_texts(work: str, source: Rows, target: Rows, rows: int) -> dict[str, float]:
    """Beside the whole model in int8, and sentence-transformers as installed."""
    source = sample(source, SOURCE_ROWS)
    rivals = {
        "int8 ONNX": peers.int8_onnx(SCRATCH, items(source[:96])),
        "sentence-transformers": peers.sentence_transformer(),
    }
    return side_by_side(work, source, sample(target, rows), rivals)


def large_file(work: str, source: Rows, target: Rows) -> None:
    """10,000 rows, which count towards the geometric mean."""
    for peer, ratio in predict_texts(work, source, target, 10_000).items():
        RATIOS[peer].append(ratio)


def texts() -> None:
    """2,000 reviews of another domain."""
    predict_texts("Reviews", *amazon()[:2], 2000)


def reviews() -> None:
    """From book reviews to those of other products and of films."""
    both = pl.concat(
        table(name).select("text", "label", "domain") for name in ("amazon_raw", "imdb")
    )
    is_book = pl.col("domain") == "books"
    large_file("Reviews", table_rows(both.filter(is_book)), table_rows(both.filter(~is_book)))


def tweets() -> None:
    """From one airline's tweets to the others'."""
    rows = read("airline_tweets")
    large_file("Tweets", rows[rows.domains == "american"], rows[rows.domains != "american"])


def requests() -> None:
    """CLINC150's requests that are in scope."""
    rows = table_rows(table("clinc150").filter(pl.col("label") != "oos"))
    known = np.arange(len(rows)) % 5 == 0
    large_file("Requests", rows[known], rows[~known])


def large_fit() -> None:
    """Fit once on 40,000 GoEmotions comments, each with its first label."""
    comments = table("goemotions").with_columns(pl.col("label").list.first())
    train, test = (table_rows(comments.filter(split=split)) for split in ("train", "test"))
    source, target = sample(train, 40_000), sample(test, 2000)
    encode = peers.sentence_transformer()
    encode(items(target[:8]))
    ours, model = cold(lambda: fit(source, max_length=LENGTH), amazon()[2])
    theirs, head = seconds(lambda: peers.logistic_head(encode(items(source)), source.labels))
    found = predict(model, target), head.predict(encode(items(target)))
    scores = " to ".join(f"{score(target.labels, labels):.1f}" for labels in found)
    report(f"Fit, {len(source):,}", "sentence-transformers", ours, theirs, scores)


def evaluate() -> None:
    """Four targets by three seeds. The paper's way encodes 6,000 reviews in each of 15 epochs."""
    rows, paper = read("amazon"), peers.papers_way()
    data = afield.Dataset(list(rows.inputs.items), rows.labels, rows.domains)
    ours, result = cold(lambda: afield.evaluate(data, seeds=3, max_length=LENGTH), amazon()[2])
    paper(data.inputs[:16])
    theirs = seconds(lambda: paper(data.inputs[:160]))[0] / 160 * 6000 * 15 * 12
    mean = 100 * np.mean([one.macro_f1 for one in result.results])
    report("Evaluate", "the paper's way, 160 rows scaled up", ours, theirs, f"{mean:.1f}")


def images() -> None:
    """From photos to 2,000 paintings. The peers' times are for their features alone."""
    rows = read("PACS")
    source, target = (rows[rows.domains == name] for name in ("photo", "art_painting"))
    rivals = {
        f"{name}, {precision}": open_peer(precision)
        for name, open_peer in (("transformers", peers.image_pipeline), ("timm", peers.timm_loader))
        for precision in peers.precisions()
    }
    side_by_side("Images", sample(source, 300), sample(target, 2000), rivals)


def start() -> None:
    """A new process, up to its first prediction."""
    source, _, other = amazon()
    cold(lambda: fit(source[:200]).save(SCRATCH / "model"), other)

    def run(program: str) -> tuple[float, int]:
        program += "; print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
        time, out = seconds(
            lambda: subprocess.check_output(
                [sys.executable, "-c", program], stderr=subprocess.DEVNULL
            )
        )
        return time, int(out.split()[-1]) // 1000

    theirs, their_memory = min(
        run(
            "from sentence_transformers import SentenceTransformer as S;"
            f"S({E5!r}, local_files_only=True).encode(['It works.'])"
        )
        for _ in range(3)
    )
    model, file = str(SCRATCH / "model"), SCRATCH / "one.txt"
    programs = {
        "Python": f"import afield; texts = [open({str(file)!r}).read()];"
        f"afield.load({model!r}).adapt(texts).predict(texts)",
        "command": "from afield.cli import app;"
        f"app(['predict', {model!r}, {str(file)!r}], standalone_mode=False)",
    }
    for name, program in programs.items():
        runs = []
        for number in range(3):
            file.write_text(f"The {name} works, and this is try {number}.")
            runs.append(run(program))
        ours, memory = min(runs)
        report(
            f"Start, {name}",
            "sentence-transformers",
            ours,
            theirs,
            f"{memory} to {their_memory} MB",
        )


def few() -> None:
    """Fit on 64 examples a class."""
    source, target, other = amazon()
    source, target = source.at_most(64, source.labels), target[:1000]
    ours, model = cold(lambda: fit(source, max_length=LENGTH), other)
    theirs, peer = seconds(
        lambda: peers.setfit(list(source.inputs.items), list(source.labels), SETFIT_STEPS, SCRATCH)
    )
    found = predict(model, target), np.array(peer.predict(list(target.inputs.items)))
    scores = " to ".join(f"{score(target.labels, labels):.1f}" for labels in found)
    report("Fit on 128", f"SetFit, {SETFIT_STEPS} steps", ours, theirs, scores)


def main() -> None:
    """Run the cases that are named, or all."""
    cases = (texts, reviews, tweets, requests, images, large_fit, start, few, evaluate)
    named = {case.__name__: case for case in cases}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(named))
    parser.add_argument("--released", type=Path, help="a checkout of an earlier afield")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--most", type=int, help="rows of each sample, for a trial run")
    parser.parse_args(namespace=OPTIONS)
    print_row(["Work", "Peer", "Ours, s", "Theirs, s", "Ratio", "Macro-F1, ours to theirs"])
    for name in OPTIONS.cases or named:
        named[name]()
    for peer, ratios in RATIOS.items():
        mean = np.exp(np.mean(np.log(ratios)))
        print_row([f"Geometric mean of {len(ratios)} files", peer, "", "", f"{mean:.2f}x", ""])


if __name__ == "__main__":
    main()
