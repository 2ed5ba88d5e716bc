"""afield beside its peers: `python benchmarks/speed.py texts files images start few`.

Each timing of ours starts with no features in the cache, and the encoder already compiled.
Predictions include the correction and the unknown score, and are the median of three rounds.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import peers
import polars as pl
from peers import LENGTH, seconds
from sets import DATA, E5, Rows, print_row, read, score

import afield
from afield.encoders.encoder import open_runtime
from afield.io.inputs import as_inputs

SETFIT_STEPS = 50
ROUNDS = 3
PEER_ROWS = 500  # a peer's time grows in step with the rows, so it is scaled up from a sample
_scratch = tempfile.TemporaryDirectory()
SCRATCH = Path(_scratch.name)


def cold(work: Any, warm_up: Rows) -> tuple[float, Any]:
    """Time some work on a cache that holds only what fitting a few other rows left there."""
    cache = SCRATCH / "cache"
    os.environ["AFIELD_CACHE"] = str(cache)
    shutil.rmtree(cache, ignore_errors=True)
    open_runtime.cache_clear()
    for exact in (False, True):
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


def reviews() -> tuple[Rows, Rows, Rows]:
    """Three Amazon domains, the fourth, and a few other texts."""
    rows = read("amazon")
    return rows[rows.domains != "kitchen"], rows[rows.domains == "kitchen"], read("sst2")[:8]


def sample(rows: Rows, count: int) -> Rows:
    """A fixed random sample."""
    return rows.at_most(count, np.zeros(len(rows)))


def side_by_side(
    work: str, model: afield.Classifier, target: Rows, rivals: dict[str, Any], warm_up: Rows
) -> dict[str, float]:
    """Each peer's time over ours. They run in turns, since a shared machine's speed drifts."""
    items = list(map(str, sample(target, PEER_ROWS).inputs.items))
    ours, theirs = [], {name: [] for name in rivals}
    for _ in range(ROUNDS):
        time, found = cold(lambda: predict(model, target), warm_up)
        ours.append(time)
        for name, peer in rivals.items():
            peer(items[:8])
            theirs[name].append(
                seconds(lambda peer=peer: peer(items))[0] * len(target) / len(items)
            )
    for name, times in theirs.items():
        own_score = f"{score(target.labels, found):.1f}"
        report(f"{work}, {len(target):,}", name, np.median(ours), np.median(times), own_score)
    return {name: float(np.median(times) / np.median(ours)) for name, times in theirs.items()}


def compare_fits(source: Rows, target: Rows, warm_up: Rows) -> afield.Classifier:
    """Beside sentence-transformers and logistic regression."""
    encode = peers.sentence_transformer()
    encode(list(warm_up.inputs.items))
    ours, model = cold(lambda: fit(source, max_length=LENGTH), warm_up)
    theirs, head = seconds(
        lambda: peers.logistic_head(encode(list(source.inputs.items)), source.labels)
    )
    found = predict(model, target), head.predict(encode(list(target.inputs.items)))
    scores = " to ".join(f"{score(target.labels, labels):.1f}" for labels in found)
    report(f"Fit, {len(source):,}", "sentence-transformers", ours, theirs, scores)
    return model


def texts() -> None:
    """Fit on 6,000 reviews, and predict 2,000 of another domain."""
    source, target, other = reviews()
    model = compare_fits(source, target, other)
    rivals = dict(peers.with_bfloat16({"sentence-transformers": peers.sentence_transformer()}))
    rivals["int8 ONNX"] = peers.int8_onnx(SCRATCH, list(source.inputs.items[:96]))
    side_by_side("Predict reviews", model, target, rivals, other)


def files() -> None:
    """Predict 10,000 rows or more of reviews, tweets and short requests."""
    amazon, imdb, tweets = read("amazon"), read("imdb"), read("airline_tweets")
    clinc = read_requests()
    books, american = amazon.domains == "books", tweets.domains == "american"
    known = np.arange(len(clinc)) % 3 == 0
    other_reviews = Rows(
        as_inputs([*amazon.inputs.items[~books], *imdb.inputs.items]),
        np.concatenate([amazon.labels[~books], imdb.labels]),
        np.concatenate([amazon.domains[~books], imdb.domains]),
    )
    tasks = {
        "reviews": (amazon[books], other_reviews),
        "tweets": (tweets[american], tweets[~american]),
        "requests": (clinc[known], clinc[~known]),
    }
    ratios = []
    for name, (source, target) in tasks.items():
        rivals = {
            "int8 ONNX": peers.int8_onnx(SCRATCH, list(source.inputs.items[:96])),
            "sentence-transformers": peers.sentence_transformer(),
        }
        model = fit(source, max_length=LENGTH)
        ratios.append(side_by_side(f"Predict {name}", model, target, rivals, reviews()[2]))
    for peer in ratios[0]:
        mean = np.exp(np.mean([np.log(ratio[peer]) for ratio in ratios]))
        print_row(["Geometric mean", peer, "", "", f"{mean:.2f}x", ""])


def read_requests() -> Rows:
    """CLINC150's requests that are in scope, of every split."""
    table = pl.read_parquet(DATA / "text" / "clinc150.parquet")
    return table_rows(table.filter(pl.col("label") != "oos"))


def table_rows(table: pl.DataFrame) -> Rows:
    """The texts and labels of one domain."""
    return Rows(as_inputs(table["text"].to_list()), table["label"].to_numpy(), np.zeros(len(table)))


def large_fit() -> None:
    """Fit on 40,000 GoEmotions comments, each with its first label."""
    table = pl.read_parquet(DATA / "text" / "goemotions.parquet")
    table = table.with_columns(pl.col("label").list.first())
    train, test = (table_rows(table.filter(split=split)) for split in ("train", "test"))
    compare_fits(train[:40_000], test, reviews()[2])


def evaluate() -> None:
    """Four targets by three seeds. The paper's way encodes 6,000 reviews in each of 15 epochs."""
    rows, paper = read("amazon"), peers.papers_way()
    data = afield.Dataset(list(rows.inputs.items), rows.labels, rows.domains)
    ours, result = cold(lambda: afield.evaluate(data, seeds=3, max_length=LENGTH), reviews()[2])
    paper(data.inputs[:16])
    theirs = seconds(lambda: paper(data.inputs[:160]))[0] / 160 * 6000 * 15 * 12
    mean = 100 * np.mean([one.macro_f1 for one in result.results])
    report("Evaluate", "the paper's way, 160 rows scaled up", ours, theirs, f"{mean:.1f}")


def images() -> None:
    """Predict 2,000 paintings."""
    rows = read("PACS")
    source, target = (
        sample(rows[rows.domains == "photo"], 300),
        rows[rows.domains == "art_painting"],
    )
    plain = {"pipeline": peers.image_pipeline(), "timm": peers.timm_loader()}
    rivals = dict(peers.with_bfloat16(plain))
    side_by_side("Predict images", fit(source), sample(target, 2000), rivals, source[:8])


def start() -> None:
    """A new process, up to its first prediction."""
    source, _, other = reviews()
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
    source, target, other = reviews()
    source, target = source.at_most(64, source.labels), target[:1000]
    ours, model = cold(lambda: fit(source, max_length=LENGTH), other)
    theirs, peer = seconds(
        lambda: peers.setfit(list(source.inputs.items), list(source.labels), SETFIT_STEPS, SCRATCH)
    )
    found = predict(model, target), np.array(peer.predict(list(target.inputs.items)))
    scores = " to ".join(f"{score(target.labels, labels):.1f}" for labels in found)
    report("Fit on 128", f"SetFit, {SETFIT_STEPS} steps", ours, theirs, scores)


if __name__ == "__main__":
    print_row(["Work", "Peer", "Ours, s", "Theirs, s", "Ratio", "Ours to theirs"])
    cases = {
        case.__name__: case for case in (texts, files, large_fit, images, start, few, evaluate)
    }
    for name in sys.argv[1:] or cases:
        cases[name]()
