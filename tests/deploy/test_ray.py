"""A real Ray of two nodes, on loopback, gives what one process gives."""

import ctypes
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from samples import reviews

import afield
from afield.deploy.cluster import connected, predict_proba, spread
from afield.deploy.cluster.local import loopback_only
from afield.deploy.cluster.tasks import RemoteFunction
from afield.model import Model
from afield.research.evaluation.experiment import Experiment
from afield.research.evaluation.selection import Entry

ray = pytest.importorskip("ray")

NODE = {"num_cpus": 1, "object_store_memory": 80 * 2**20, "resources": {"TPU": 0}}
CLONE_NEWNET = 0x40000000


@pytest.fixture(scope="module")
def isolated():
    """Where allowed, this thread and all that it starts get a network of loopback alone."""
    libc = ctypes.CDLL(None) if sys.platform == "linux" and shutil.which("ip") else None
    if libc is None:
        yield False
        return
    with Path("/proc/thread-self/ns/net").open() as usual:
        if libc.unshare(CLONE_NEWNET):
            yield False
            return
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield True
        finally:
            assert libc.setns(usual.fileno(), CLONE_NEWNET) == 0


@pytest.fixture(scope="module")
def cluster(isolated):
    from ray.cluster_utils import Cluster

    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder,
        pytest.MonkeyPatch.context() as patch,
        loopback_only(),
    ):
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        nodes = Cluster()
        try:
            quick = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}
            nodes.add_node(**NODE, include_dashboard=False, no_monitor=True, _system_config=quick)
            nodes.add_node(**NODE)
            with ExitStack() as joined:  # once, so that the workers stay warm
                ambient = copy_context()  # and so that a test's own calls stay in this process
                ambient.run(joined.enter_context, connected(nodes.address))
                yield nodes
                ambient.run(joined.close)
        finally:
            nodes.shutdown()


@pytest.fixture
def model(text_model, tmp_path):
    text_model.save(tmp_path / "model")
    return "model"


@pytest.fixture
def same(run, cluster, empty_cache, encoded):
    """Run a command here and on Ray, with caches apart, and require the same table and words."""

    def said(*command):
        done = run(*command, "-o", "out.parquet")
        return SimpleNamespace(out=notes_in(done.out), err=notes_in(done.err))

    def check(*command, assesses=False):
        alone = said(*command)
        expected = pl.read_parquet("out.parquet")
        Path("out.parquet").unlink()
        shutil.rmtree(empty_cache, ignore_errors=True)
        encoded.clear()
        assert said(*command, "--ray", cluster.address) == alone
        assert assesses or not encoded, "the driver did the workers' job"
        assert_frame_equal(pl.read_parquet("out.parquet"), expected, check_exact=True)
        return alone

    return check


def notes_in(text):
    """Drop progress bars, and Ray's late news of a node that an earlier test killed."""
    return re.sub(r"\r[^\r\n]*(?=\r)|\r|.*\(raylet\).*\n(?:\t.*\n)*", "", text)


def write_shards(table, folder="shards", rows=300):
    Path(folder).mkdir()
    for number, shard in enumerate(table.iter_slices(rows)):
        shard.write_parquet(f"{folder}/{number:02}.parquet")
    return folder


def untidy(rows):
    """Rows with no input, no domain, a foreign label, and second spellings in the last shard."""
    row = pl.col("row")
    return (
        reviews(rows, seed=5)
        .with_row_index("row")
        .with_columns(
            text=pl.when(row % 97 != 0).then("text"),
            label=pl.when(row % 89 == 0).then(pl.lit("odd")).otherwise("label"),
            domain=pl.when(row >= rows - 50)
            .then(pl.col("domain").str.to_uppercase())
            .when(row % 83 != 0)
            .then("domain"),
            prediction=pl.concat_list(row, row),
        )
    )


@contextmanager
def extra_node(cluster, **resources):
    node = cluster.add_node(**NODE | resources)
    try:
        yield node
    finally:
        cluster.remove_node(node, allow_graceful=False)


def test_predictions_for_shards_are_those_of_one_process(same, model):
    said = same("predict", model, write_shards(untidy(1500)), "--probabilities")
    assert "16 of 1500 rows have no input" in said.err
    assert "in books" in said.out
    assert "BOOKS" not in said.out
    assert "'odd' are not classes" in said.out


def test_the_driver_reads_only_the_start_of_parquet_shards(run, cluster, model, monkeypatch):
    shards, collect, read = write_shards(reviews(1500)), pl.LazyFrame.collect, []

    def counted(frame, *arguments, **options):
        read.append(collect(frame, *arguments, **options))
        return read[-1]

    monkeypatch.setattr(pl.LazyFrame, "collect", counted)
    run("predict", model, shards, "--ray", cluster.address, "-o", "parts/")
    assert 0 < sum(len(frame) for frame in read if frame.width == 3) <= 300
    assert len(list(Path("parts").iterdir())) > 1
    assert pl.read_parquet("parts")["text"].equals(reviews(1500)["text"])


def test_several_files_are_several_domains(same, model):
    reviews(500).select("text").write_parquet("north.parquet")
    south = write_shards(reviews(700, seed=1).select(Text="text", label="label"), "south")
    said = same("predict", model, "north.parquet", south, "--correction", "mean")
    assert re.findall(r"shares in (\w+)", said.out) == ["north", "south"]


def test_other_tables_are_sent_in_chunks(same, model):
    untidy(900).drop("domain", "prediction").write_csv("new.csv")
    same("predict", model, "new.csv", "--balance", "good=0.8", assesses=True)


def test_labels_and_a_promised_accuracy_are_those_of_one_process(same, model):
    table = reviews(600, seed=4).drop("domain")
    new_class = pl.when(pl.col("text").str.contains("drill")).then(pl.lit("tool"))
    table[:80].with_columns(label=new_class.otherwise("label")).write_csv("mine.csv")
    same(
        "predict",
        model,
        write_shards(table.drop("label")),
        "--labels",
        "mine.csv",
        "--min-accuracy",
        0.9,
        assesses=True,
    )
    found = pl.read_parquet("out.parquet")
    assert {"unknown", "review"} <= set(found.columns)
    assert "tool" in found["prediction"][80:]


def test_several_labels_a_row_are_those_of_one_process(same, run, tiny):
    tags = pl.col("text").str.extract_all("great|dull|plot").list.unique().list.sort()
    reviews(300).with_columns(label=tags).write_parquet("tagged.parquet")
    run("fit", "tagged.parquet", "-o", "model", "--encoder", tiny("bert"))
    same("predict", "model", write_shards(pl.read_parquet("tagged.parquet"), rows=100))
    assert pl.read_parquet("out.parquet")["prediction"].list.len().max() > 1


def test_features_are_those_of_one_process_and_can_be_predicted(same, run, tiny):
    same("embed", write_shards(untidy(700)), "--encoder", tiny("bert"))
    features = write_shards(pl.read_parquet("out.parquet").drop("label", "domain"), "features")
    run("fit", "out.parquet", "-o", "model")
    same("predict", "model", features)


def test_images_and_the_note_on_broken_ones(same, run, tiny, photos):
    run("fit", "photos", "-o", "model", "--encoder", tiny("vit"))
    for name in ("day/red/0.png", "night/red/5.png"):
        (photos / name).write_bytes(b"not an image")
    assert "2 of 36 images could not be read" in same("predict", "model", "photos").err


def test_fit_encodes_on_the_cluster(run, cluster, tiny, empty_cache, encoded):
    reviews(300).write_csv("train.csv")
    fit = ("fit", "train.csv", "--encoder", tiny("bert"), "-o")
    run(*fit, "spread", "--ray", cluster.address)
    assert not encoded
    run(*fit, "alone")
    assert encoded
    for name in ("model.json", "weights.safetensors"):
        assert Path("spread", name).read_bytes() == Path("alone", name).read_bytes()


def test_python_adapts_and_predicts_on_the_cluster(cluster, text_model, empty_cache, encoded):
    texts = [None, *reviews(200, seed=8)["text"]]
    with connected(cluster.address):
        probabilities = predict_proba(text_model.adapt(texts), texts)
    assert not encoded
    np.testing.assert_allclose(probabilities, text_model.adapt(texts).predict_proba(texts), 1e-9)


def test_a_sweeps_runs_are_tasks_and_give_the_same_table(run, cluster, tiny, empty_cache, encoded):
    reviews(90).write_csv("data.csv")
    spec = ['data = "data.csv"', f"encoder = '{tiny('bert')}'", 'methods = ["auto", "ddn", "pda"]']
    Path("spec.toml").write_text("\n".join([*spec, "settings.steps = 10"]))
    on_ray = run("sweep", "spec.toml", "-o", "spread", "--ray", cluster.address).out
    assert not encoded, "the driver did the workers' job"
    assert on_ray == run("sweep", "spec.toml", "-o", "alone").out
    assert "masked-word head" in on_ray


def test_tasks_give_results_and_failures(cluster, tmp_path, caplog):
    def work(_, item):
        import logging

        from afield.encoders.threads import thread_count

        if item == "dies once" and not (tmp_path / item).exists():
            (tmp_path / item).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if item == "mistake":
            logging.getLogger("afield.work").warning("A note.")
            raise afield.AfieldError("Mend it.")
        return {"fine": thread_count(), "dies once": 7}[item]

    outcomes = dict(
        RemoteFunction(work).run(["fine", "mistake", "bug", "dies once"], ordered=False)
    )
    assert (outcomes["fine"].get(), outcomes["dies once"].get()) == (1, 7)
    assert type(outcomes["bug"].error) is KeyError
    with pytest.raises(afield.AfieldError, match="Mend it"):
        outcomes["mistake"].get()
    assert "A note." in caplog.messages


def test_a_mistake_on_a_worker_is_one_message_and_writes_nothing(run, cluster, model):
    shards = write_shards(reviews(900).select("text"))
    pl.DataFrame({"text": ["fine", "a" * 1_000_001]}).write_parquet("shards/09.parquet")
    err = run("predict", model, shards, "--ray", cluster.address, "-o", "parts/", status=2).err
    message = r"Error: shards/09.parquet, row 2: a text of more than .*\n"
    assert re.fullmatch(message, notes_in(err))
    assert sorted(path.name for path in Path().iterdir()) == ["model", "shards"]


def test_shards_of_features_with_two_widths_are_refused(run, cluster):
    Path("shards").mkdir()
    for width in (2, 3):
        pl.DataFrame({"features": [[0.5] * width] * 40}).write_parquet(f"shards/{width}.parquet")
    err = run("embed", "shards", "-o", "out.parquet", "--ray", cluster.address, status=2).err
    assert "have the lengths [2, 3]" in err


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_images_that_workers_cannot_see_are_not_taken_for_broken(run, cluster, tiny, photos):
    import fcntl

    opened = os.open(photos, os.O_RDONLY)
    mine = fcntl.fcntl(opened, fcntl.F_DUPFD_CLOEXEC, 900)  # a path that only this process has
    try:
        embed = ("embed", f"/proc/self/fd/{mine}", "--encoder", tiny("vit"), "-o", "out.parquet")
        assert "cannot see" in run(*embed, "--ray", cluster.address, status=2).err
        experiment = Experiment(afield.read(f"/proc/self/fd/{mine}"))
        fits = experiment.plan([Entry(afield.make_method("auto"))], [0])
        with connected(cluster.address):
            (_, failure), *_ = spread(Experiment.run, fits, experiment)
        assert "cannot see" in str(failure)
    finally:
        os.close(mine)
        os.close(opened)


@pytest.mark.parametrize(("victim", "output"), [("process", []), ("node", ["-o", "parts/"])])
def test_killing_a_worker_midway_loses_and_repeats_no_row(
    victim, output, run, cluster, model, monkeypatch, tmp_path
):
    shards = write_shards(reviews(1600, seed=9).drop("domain").with_row_index("row"), rows=100)
    alone = run("predict", model, shards, *(["-o", "alone.parquet"] if output else []))
    (node,) = cluster.worker_nodes
    doomed, diary, stuck = node.node_id, tmp_path / "diary", tmp_path / "stuck"

    class Stalling(Model):
        """Once some pieces are done, the second node stalls in one, with its rows computed."""

        def predict(self, X, reading=None):
            predictions = super().predict(X, reading)
            here = ray.get_runtime_context().get_node_id() == doomed
            with diary.open("a") as file:
                print(X.content_hashes().sum(), os.getpid(), file=file)
            if len(diary.read_text().splitlines()) > 4 and not stuck.exists():
                if here:
                    stuck.with_suffix(".new").write_text(str(os.getpid()))
                    stuck.with_suffix(".new").rename(stuck)
                    time.sleep(300)
                deadline = time.monotonic() + 120
                while not stuck.exists() and time.monotonic() < deadline:
                    time.sleep(0.05)  # or the first node might finish the job alone
            return predictions

    def kill():
        deadline = time.monotonic() + 120
        while not stuck.exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        if victim == "node":
            cluster.remove_node(node, allow_graceful=False)
        else:
            os.kill(int(stuck.read_text()), signal.SIGKILL)

    stalling = afield.load(model)
    stalling.model_ = Stalling(**{f.name: getattr(stalling.model_, f.name) for f in fields(Model)})
    monkeypatch.setattr("afield.classifier.load", lambda *_, **__: stalling)
    with ThreadPoolExecutor() as pool:
        killing = pool.submit(kill)
        done = run("predict", model, shards, "--ray", cluster.address, *output)
        killing.result()
    if victim == "node":
        cluster.add_node(**NODE)

    if not output:
        assert done.out == alone.out, "the table, and none of Ray's news"
    else:
        assert notes_in(done.out) == alone.out.replace("alone.parquet", "parts/")
        assert_frame_equal(pl.read_parquet("parts"), pl.read_parquet("alone.parquet"))
    calls = [line.split() for line in diary.read_text().splitlines()]
    last = max(place for place, (_, pid) in enumerate(calls) if pid == stuck.read_text())
    assert 3 <= last < len(calls) - 4, "work was done both before and after the death"
    assert calls[last][0] in [rows for rows, _ in calls[last + 1 :]], "its rows were done again"


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="its GPU is only declared")
def test_where_there_is_a_gpu_each_task_takes_one(same, run, cluster, model):
    def gpus(device):
        (count,) = RemoteFunction(lambda *_: len(ray.get_gpu_ids()), device).map([0])
        return count

    predict = ("predict", model, write_shards(reviews(200).drop("domain")))
    assert "no GPU" in run(*predict, "--device", "cuda", "--ray", cluster.address, status=2).err
    Path("spec.toml").write_text('data = "data.csv"\nmethods = ["auto"]\ndevice = "cuda"')
    reviews(30).write_csv("data.csv")
    assert (
        "no GPU" in run("sweep", "spec.toml", "-o", "out", "--ray", cluster.address, status=2).err
    )
    with extra_node(cluster, num_gpus=1):
        same(*predict)
        assert (gpus("auto"), gpus("cpu")) == (1, 0)


@pytest.fixture
def local_ray(isolated, model, tmp_path):
    """A command that starts its own Ray, its environment, and the place of that Ray's folder."""
    reviews(100).drop("domain").write_csv(tmp_path / "new.csv")
    command = [sys.executable, "-m", "afield", "predict", model, "--ray", "new.csv"]
    settings = {k: v for k, v in os.environ.items() if not k.startswith("RAY_")}
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="") as folder:
        yield command, settings | {"RAY_TMPDIR": folder, "OMP_NUM_THREADS": "1"}, Path(folder)


def test_a_local_ray_keeps_to_loopback_and_leaves_nothing(local_ray, isolated, run, model):
    command, settings, folder = local_ray
    if traced := isolated and shutil.which("strace"):
        calls = "trace=bind,connect,sendto"
        command = [traced, "-f", "--seccomp-bpf", "-qq", "-e", calls, "-o", "trace", *command]
    done = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (0, run("predict", model, "new.csv").out)
    assert not list(folder.glob("afield-*"))
    assert "Ray" not in done.stderr
    if traced:
        addresses = re.findall(r'inet_\w+\((?:AF_INET6, )?"(.*?)"', Path("trace").read_text())
        assert {"127.0.0.1"} <= set(addresses) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_sigterm_during_a_local_rays_start_leaves_nothing(local_ray, tmp_path):
    command, settings, folder = local_ray
    with subprocess.Popen(command, env=settings, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        while process.poll() is None and not list(folder.glob("afield-*/ray/*/logs/raylet.*")):
            time.sleep(0.01)
        process.terminate()
        said = process.communicate(timeout=300)[1]
    assert (process.returncode, said) == (128 + signal.SIGTERM, b"")
    assert not list(folder.glob("afield-*"))
