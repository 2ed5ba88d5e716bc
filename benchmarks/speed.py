"""afield beside its peers: `python benchmarks/speed.py texts images start few`.

Each timing of ours starts with no features in the cache, and the encoder already compiled.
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
from peers import LENGTH, seconds
from sets import E5, Rows, print_row, read, score

import afield
from afield.encoders.encoder import open_runtime

SETFIT_STEPS = 50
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


def texts() -> None:
    """Fit on 6,000 reviews, and predict 2,000 of another domain."""
    source, target, other = reviews()
    known, new = list(source.inputs.items), list(target.inputs.items)
    installed = peers.sentence_transformer()
    installed(known[:32])
    ours, model = cold(lambda: fit(source, max_length=LENGTH), other)
    theirs, head = seconds(lambda: peers.logistic_head(installed(known), source.labels))

    int8, paper = peers.int8_onnx(SCRATCH, known[:96]), peers.papers_way()
    own_times, int8_times = [], []
    for _ in range(2):  # in turns, since a shared machine's speed drifts
        time, found = cold(lambda: predict(model, target), other)
        own_times.append(time)
        time, rounded = seconds(lambda: int8(new))
        int8_times.append(time)
    own = float(np.mean(own_times))

    def scores(labels: np.ndarray) -> str:
        return f"{score(target.labels, found):.1f} to {score(target.labels, labels):.1f}"

    int8_head = peers.logistic_head(int8(known), source.labels)
    report("Predict", "int8 ONNX", own, np.mean(int8_times), scores(int8_head.predict(rounded)))
    for name, peer in peers.with_bfloat16({"sentence-transformers": installed}):
        peer(known[:32])
        time, vectors = seconds(lambda peer=peer: peer(new))
        report("Predict", name, own, time, scores(head.predict(vectors)))
    report(f"Fit ({model.readout_})", "sentence-transformers", ours, theirs)
    paper(new[:16])
    report(
        "Predict",
        "the paper's way, 160 rows scaled up",
        own,
        seconds(lambda: paper(new[:160]))[0] * len(new) / 160,
    )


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
    """Predict 300 paintings."""
    rows = read("PACS/300")
    source, target = rows[rows.domains == "photo"], rows[rows.domains == "art_painting"]
    model, paths = fit(source), list(map(str, target.inputs.items))
    plain = {"pipeline": peers.image_pipeline(), "timm": peers.timm_loader()}
    for name, peer in peers.with_bfloat16(plain):
        peer(paths[:8])
        ours, _ = cold(lambda: predict(model, target), source[:8])
        report("Predict images", name, ours, seconds(lambda peer=peer: peer(paths))[0])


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
    cases = {case.__name__: case for case in (texts, images, start, few, evaluate)}
    for name in sys.argv[1:] or cases:
        cases[name]()
