"""An export is written whole and right, or nothing changes."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from samples import World

from afield import AfieldError, Classifier
from afield.deploy.export import export, texts
from afield.encoders.pytorch.network import TorchNetwork


@pytest.fixture
def model():
    return Classifier().fit(*World(3).draw(50))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_an_earlier_export_is_replaced(model, text_model, tmp_path):
    (folder := tmp_path / "out").mkdir()
    export(text_model, folder)
    export(model, folder)
    assert {path.name for path in tmp_path.rglob("*")} == {"out", "export.json", "model.onnx"}
    assert json.loads((folder / "export.json").read_text())["classes"] == [0, 1, 2]


def test_nothing_else_is_replaced(model, run, tmp_path):
    model.save("model")
    export(model, "new/place")
    Path("new/place/serve.py").write_text("mine")
    Path("other").mkdir()
    Path("other/model.onnx").write_text("mine")
    before = contents(tmp_path)
    for place, cause in {
        "model": "is not an export",
        "other": "is not an export",
        "other/model.onnx": "is not an export",
        "other/model.onnx/inside": "was not written",
        "new/place": "holds 'serve.py'",
    }.items():
        assert cause in run("export", "model", "-o", place, status=2).err
    assert "no model at" in run("export", "nowhere", "-o", "out", status=2).err
    assert contents(tmp_path) == before


def test_the_working_folder_is_not_replaced(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(AfieldError, match="working folder"):
        export(model, ".")


def test_an_export_is_replaced_where_pathlib_cannot_tell_mounts(model, tmp_path, monkeypatch):
    monkeypatch.delattr(Path, "is_mount")  # which raises on Windows under Python 3.11
    for _ in range(2):
        export(model, tmp_path / "out")
    assert (tmp_path / "out" / "model.onnx").exists()


@pytest.mark.parametrize("step", ["pathlib.Path.write_text", "os.fsync", "pathlib.Path.replace"])
def test_a_failed_write_leaves_the_earlier_export(step, model, text_model, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    export(text_model, tmp_path / "out")
    before = contents(tmp_path)
    monkeypatch.setattr(step, full)
    with pytest.raises(AfieldError, match="No space left"):
        export(model, tmp_path / "out")
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("ids", "cause"), [([5, 6], "differ"), ([10**9] * 2, "cannot run")])
def test_a_faulty_graph_is_not_written(ids, cause, text_model, tmp_path, monkeypatch):
    def wrong_tokens(graph, _, given, __):
        return [graph.add("Add", graph.add("Slice", given, [0], [2]), ids)]

    monkeypatch.setattr(texts, "split_texts", wrong_tokens)
    with pytest.raises(AfieldError, match=cause):
        export(text_model, tmp_path / "out")
    assert not contents(tmp_path)


def test_only_an_encoder_that_does_not_compile_needs_the_extra(tiny, text_model, tmp_path):
    text_model.save(tmp_path / "compiled")
    Classifier(tiny("gpt2")).fit(["great", "dull"], [0, 1]).save(tmp_path / "decoder")
    program = """
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "onnxscript"]))
import afield
afield.export("compiled", "first")
afield.export("decoder", "second")
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert b'pip install ".[train]"' in done.stderr.splitlines()[-1]
    assert {path.name for path in tmp_path.iterdir()} == {"compiled", "decoder", "first"}


def test_an_encoder_that_pytorch_cannot_export_is_refused(tiny, tmp_path, monkeypatch):
    model = Classifier(tiny("gpt2")).fit(["great", "dull"], [0, 1])
    # A branch on a tensor's value cannot be traced.
    monkeypatch.setattr(TorchNetwork, "states", lambda _, feed, __: bool(feed["input_ids"].sum()))
    with pytest.raises(AfieldError, match="PyTorch cannot export"):
        export(model, tmp_path / "out")
    assert not contents(tmp_path)


def test_only_a_fitted_model_is_exported(model, tmp_path):
    for given, remedy in ((Classifier(), "Call fit"), (model.stream(), "save it")):
        with pytest.raises(AfieldError, match=remedy):
            export(given, tmp_path / "out")
