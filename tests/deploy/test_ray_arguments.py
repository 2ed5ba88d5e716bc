"""What Ray's commands do with no Ray running: `--ray`, Parquet shards and folders of parts."""

import socket
import sys
from pathlib import Path

import polars as pl
import pytest
import typer
from samples import reviews
from typer.testing import CliRunner

from afield.cli.cluster_option import Ray, RayCommand


@pytest.fixture
def model(text_model, tmp_path):
    text_model.save(tmp_path / "model")
    return "model"


@pytest.fixture
def shards(tmp_path):
    table = reviews(90, seed=3).drop("domain")
    (tmp_path / "shards" / "_temporary").mkdir(parents=True)
    table.write_parquet(tmp_path / "shards" / "_temporary" / "0.parquet")
    for number, shard in enumerate(table.iter_slices(40)):
        shard.write_parquet(tmp_path / "shards" / f"{number}.parquet")
    table.write_parquet(tmp_path / "whole.parquet")


@pytest.mark.parametrize(
    ("line", "address", "data"),
    [
        ("a.csv", None, "a.csv"),
        ("a.csv --ray", "local", "a.csv"),
        ("--ray a.csv b.csv", "local", "a.csv b.csv"),
        ("a.csv --ray -o out", "local", "a.csv"),
        ("--ray -", "local", "-"),
        ("--ray head.example:6379 a.csv", "head.example:6379", "a.csv"),
        ("a.csv --ray [::1]:6379", "[::1]:6379", "a.csv"),
        ("--ray auto a.csv", "auto", "a.csv"),
        ("--ray=auto a.csv", "auto", "a.csv"),
        ("--ray local", "local", "local"),
        ("-- --ray", None, "--ray"),
    ],
)
def test_the_address_is_optional_and_swallows_no_data(line, address, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("local").mkdir()
    app, seen = typer.Typer(), []

    @app.command(cls=RayCommand)
    def command(data: list[str], ray: Ray = None, output: str = typer.Option("", "-o")):
        seen.append((ray, " ".join(data)))

    CliRunner().invoke(app, line.split())
    assert seen == [(address, data)]


def test_a_missing_extra_gives_its_install_command(run, model, shards, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert 'pip install ".[ray]"' in run("predict", model, "--ray", "shards", status=2).err


def test_a_ray_that_cannot_be_kept_off_the_network_is_not_started(run, model, shards, monkeypatch):
    ray = pytest.importorskip("ray")
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))
    monkeypatch.delattr("ray._private.node.Node.start_api_server")  # as another version might
    assert "starts none" in run("predict", model, "--ray", "shards", status=2).err


@pytest.mark.parametrize("auto", [False, True])
def test_an_address_that_cannot_work_is_refused_at_once(auto, run, model, shards, monkeypatch):
    def refusal(address):
        monkeypatch.setenv("RAY_ADDRESS", address)
        return run("predict", model, "shards", "--ray", "auto" if auto else address, status=2).err

    pytest.importorskip("ray")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        assert "No Ray answers" in refusal(address)
        assert "HOST:PORT" in refusal(f"ray://{address}")


@pytest.mark.parametrize("data", ["shards", "shards/*.parquet"])
def test_a_folder_or_pattern_of_parquet_files_is_one_domain(data, run, model, shards):
    whole = run("predict", model, "whole.parquet", "-o", "b.csv")
    assert run("predict", model, data, "-o", "a.csv").out == whole.out.replace("b.csv", "a.csv")
    assert Path("a.csv").read_text() == Path("b.csv").read_text()


def test_shards_with_other_columns_are_refused(run, model, shards):
    reviews(9).write_parquet("shards/9.parquet")
    assert "9.parquet has other columns" in run("predict", model, "shards", status=2).err


def test_no_shard_is_overwritten(run, model, shards):
    err = run("predict", model, "shards", "-o", "shards/1.parquet", status=2).err
    assert "also an input" in err


def test_a_folder_of_parts_is_valid_data_and_is_never_replaced(run, tiny, shards):
    embed = ("embed", "shards", "--encoder", tiny("bert"), "-o", "features/")
    run(*embed)
    assert pl.read_parquet("features")["text"].equals(pl.read_parquet("whole.parquet")["text"])
    assert "90 rows: 2 classes, 1 domain" in run("fit", "features", "-o", "fitted").out
    assert "exists already" in run(*embed, status=2).err
