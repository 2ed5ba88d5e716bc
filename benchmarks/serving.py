"""`afield serve` beside a plain handler, and under a soak: `python benchmarks/serving.py`.

32 clients on loopback each send one text, and wait for its answer before the next. No text comes
twice to a domain, and our server keeps no features. Both sides train on the same rows,
read the same number of tokens, and are timed in turns, since a shared machine's speed drifts.
"""

import argparse
import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import numpy as np
import peers
from sets import E5, Rows, print_row, read, score

import afield

CLIENTS = 32
TOKENS = 256  # afield's default
TRAINING_ROWS = 600
TURNS = 2
EARLIER_ROWS = 1200
SETS = {"amazon": ("kitchen", 320), "airline_tweets": ("united", 500)}  # target, requests
SOAK_REQUESTS = 20_000
SOAK_READINGS = 10
TIMINGS = ["Requests/s", "p50, ms", "p99, ms", "Failed"]


@dataclass
class Load:
    """What the clients saw. A request that failed has no label."""

    seconds: float = 0.0
    latencies: list[float] = field(default_factory=list)
    labels: list[Any] = field(default_factory=list)

    def send(self, port: int, path: str, bodies: list[dict[str, Any]]) -> None:
        """Send these too, over bare sockets, as the clients share the servers' cores."""
        head = (
            f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            "Content-Length: %d\r\n\r\n%s"
        ).encode()
        encoded = [json.dumps(body).encode() for body in bodies]
        waiting = enumerate([head % (len(body), body) for body in encoded], len(self.labels))
        self.labels += [None] * len(bodies)

        async def client() -> None:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            for number, request in waiting:
                start = time.perf_counter()
                writer.write(request)
                headers = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(re.search(rb"length: (\d+)", headers)[1]))
                self.latencies.append(time.perf_counter() - start)
                if headers.startswith(b"HTTP/1.1 200"):
                    self.labels[number] = json.loads(body)["predictions"][0]["label"]
            writer.close()

        async def clients() -> None:
            await asyncio.gather(*(client() for _ in range(CLIENTS)))

        self.seconds += peers.seconds(lambda: asyncio.run(clients()))[0]

    @property
    def rate(self) -> float:
        """Requests a second."""
        return len(self.labels) / self.seconds

    def cells(self) -> list[Any]:
        """The rate, the median and 99th percentile in milliseconds, and the failures."""
        return [self.rate, *1000 * np.percentile(self.latencies, [50, 99]), self.labels.count(None)]


def split(name: str) -> tuple[Rows, Rows]:
    """Training rows, and the target domain's distinct texts in a fixed random order."""
    rows = read(name)
    rows = rows[rows.inputs.sample(len(rows))]
    in_target = rows.domains == SETS[name][0]
    return rows[~in_target][:TRAINING_ROWS], rows[in_target]


def peer(name: str) -> None:
    """Serve sentence-transformers and logistic regression, by both kinds of plain handler."""
    import uvicorn
    from fastapi import FastAPI
    from pydantic import BaseModel
    from sentence_transformers import SentenceTransformer

    encoder, app, (source, _) = SentenceTransformer(E5, device="cpu"), FastAPI(), split(name)
    encoder.max_seq_length = TOKENS
    head = peers.logistic_head(encoder.encode(list(source.inputs.items)), source.labels)
    classes = head.classes_.tolist()

    class Question(BaseModel):
        inputs: list[str]

    @app.post("/def")
    def in_threads(question: Question) -> dict[str, Any]:
        rows = head.predict_proba(encoder.encode(question.inputs))
        predictions = [
            {
                "label": classes[row.argmax()],
                "confidence": float(row.max()),
                "probabilities": dict(zip(classes, row.tolist(), strict=True)),
            }
            for row in rows
        ]
        return {"predictions": predictions}

    @app.post("/async")
    async def one_at_a_time(question: Question) -> dict[str, Any]:
        return in_threads(question)

    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"Serving on http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_keep_alive=75)).run([listener])


@contextmanager
def started(*arguments: str) -> Iterator[int]:
    """Run a server on an empty cache, and give its port once it has named it."""
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        settings = os.environ | {"AFIELD_CACHE": folder, "AFIELD_TOKEN": ""}
        with subprocess.Popen([sys.executable, *arguments], stderr=log, env=settings) as process:
            try:
                while not (port := re.search(r"Serving on \S+:(\d+)", Path(log.name).read_text())):
                    if process.poll() is not None:
                        sys.exit(Path(log.name).read_text())
                    time.sleep(0.1)
                yield int(port[1])
            finally:
                process.terminate()


@contextmanager
def ours(source: Rows) -> Iterator[int]:
    """Fit with default settings, and serve the model unadapted."""
    with tempfile.TemporaryDirectory() as folder:
        model, state = f"{folder}/model", f"{folder}/state"
        afield.Classifier(E5).fit(source.inputs, source.labels, source.domains).save(model)
        with started("-m", "afield", "serve", model, "--port", "0", "--state", state) as port:
            yield port


def compare(name: str, share: float) -> None:
    """Print a row for each way of serving. The ratio is its throughput over the better peer's.

    One domain is new. The other has had 1,200 rows, after which few are read in full.
    """
    source, target = split(name)
    texts, count = target.inputs.items, int(SETS[name][1] * share) // TURNS
    with ours(source) as own_port, started(__file__, "--peer", name) as peer_port:
        servers: dict[str, tuple[int, str, dict[str, str]]] = {
            "afield": (own_port, "/predict", {}),
            "afield, a new domain": (own_port, "/predict", {"domain": "new"}),
            "afield, a known domain": (own_port, "/predict", {"domain": "known"}),
            "Plain handler, `def`": (peer_port, "/def", {}),
            "Plain handler, `async def`": (peer_port, "/async", {}),
        }
        loads = {server: Load() for server in servers}
        for port, path, fields in servers.values():
            earlier = {None: CLIENTS, "new": 1, "known": EARLIER_ROWS}[fields.get("domain")]
            Load().send(port, path, [{"inputs": [text]} | fields for text in texts[-earlier:]])
        for turn in range(TURNS):
            for server, (port, path, fields) in servers.items():
                sent = texts[turn * count : (turn + 1) * count]
                loads[server].send(port, path, [{"inputs": [text]} | fields for text in sent])
    peer_rate = max(load.rate for server, load in loads.items() if "afield" not in server)
    for server, load in loads.items():
        accuracy = score(target.labels[: TURNS * count], np.array(load.labels), accuracy=True)
        print_row([name, server, *load.cells(), accuracy, f"{load.rate / peer_rate:.2f}x"])


def soak(share: float) -> None:
    """Print the server's speed and memory for each tenth of the requests.

    The texts are shuffled, so that the tenths are alike. One request in four names one of two
    domains, whose samples are full at 1,024 rows or fewer. Soon after that, nothing should grow.
    """
    texts, count = read("airline_tweets").inputs.items, int(SOAK_REQUESTS * share)
    texts = np.resize(np.random.default_rng(0).permutation(texts), count)
    bodies = [{"inputs": [t], "domain": {0: "a", 4: "b"}.get(n % 8)} for n, t in enumerate(texts)]
    step = count // SOAK_READINGS
    with ours(split("airline_tweets")[0]) as port:
        print_row(["Requests", *TIMINGS, "CPU a request, ms", "Rows a domain", "Memory, MB"])
        for start in range(0, count, step):
            load, before = Load(), metric(port, "process_cpu_seconds_total")
            load.send(port, "/predict", bodies[start : start + step])
            cpu = 1000 * (metric(port, "process_cpu_seconds_total") - before) / len(load.labels)
            rows = int(metric(port, 'afield_domain_rows_total{domain="a"}'))
            memory = metric(port, "process_resident_memory_bytes") / 1e6
            print_row([start + len(load.labels), *load.cells(), cpu, rows, memory])


def metric(port: int, name: str) -> float:
    """One of the server's own figures."""
    with urlopen(f"http://127.0.0.1:{port}/metrics") as page:
        return float(page.read().decode().partition(f"\n{name} ")[2].split()[0])


def main() -> None:
    """Run the cases that are named, or all."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*SETS, "soak"], help=f"{list(SETS)} or soak")
    parser.add_argument("--share", type=float, default=1, help="of the usual number of requests")
    parser.add_argument("--peer", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.peer:
        return peer(given.peer)
    if names := [case for case in given.cases if case != "soak"]:
        print_row(["Texts", "Server", *TIMINGS, "Accuracy", "Ratio"])
    for name in names:
        compare(name, given.share)
    return soak(given.share) if "soak" in given.cases else None


if __name__ == "__main__":
    main()
