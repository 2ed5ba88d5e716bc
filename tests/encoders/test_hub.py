"""Hub models, from a stand-in for the hub that answers inside this process."""

import hashlib
import json
import shutil
from pathlib import Path

import httpx2
import huggingface_hub
import numpy as np
import pytest
import torch
from huggingface_hub.utils._http import default_client_factory
from safetensors.torch import load_file

import afield
from afield import AfieldError, Classifier

NAME, COMMIT = "someone/tiny", "c0ffee12" * 5
DATA = (["great", "dull", "fine", "awful"], [1, 0, 1, 0])


class Hub:
    def __init__(self, folder):
        self.files = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
        self.requests, self.gated, self.down = [], False, False

    def answer(self, request):
        self.requests.append(request)
        path = request.url.path
        if self.down:
            raise httpx2.ConnectError("no network")
        if "/tree/" in path:
            entries = [
                {"type": "file", "path": name, "size": len(data), "oid": "0" * 40}
                for name, data in self.files.items()
            ]
            return httpx2.Response(200, json=entries)
        if path.startswith("/api/"):
            return httpx2.Response(200, json={"id": NAME, "sha": COMMIT})
        if self.gated:
            return httpx2.Response(401, headers={"X-Error-Code": "GatedRepo"})
        data = self.files[path.rpartition("/")[2]]
        headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha256(data).hexdigest()}
        return httpx2.Response(200, headers=headers, content=data)


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    hub = Hub(tiny("bert"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    transport = httpx2.MockTransport(hub.answer)
    huggingface_hub.set_client_factory(lambda: httpx2.Client(transport=transport))
    yield hub
    huggingface_hub.set_client_factory(default_client_factory)


def cache_only(*files):
    """As another program would leave the cache."""
    shutil.rmtree(huggingface_hub.constants.HF_HUB_CACHE, ignore_errors=True)
    for file in files:
        huggingface_hub.hf_hub_download(NAME, file)


def test_a_partly_filled_cache_is_completed(hub, tmp_path):
    cache_only("config.json", "model.safetensors")
    model = Classifier(NAME).fit(*DATA)
    model.save(tmp_path / "model")
    cache_only("config.json", "model.safetensors")
    found = afield.load(tmp_path / "model").predict_proba(DATA[0])
    np.testing.assert_array_equal(found, model.predict_proba(DATA[0]))


def test_the_digest_does_not_depend_on_what_was_cached(hub, tiny, tmp_path):
    torch.save(load_file(f"{tiny('bert')}/model.safetensors"), tmp_path / "weights")
    hub.files["pytorch_model.bin"] = (tmp_path / "weights").read_bytes()
    wanted = Classifier(NAME).fit(*DATA).model_.encoder.spec.digest
    cache_only("config.json", "tokenizer.json", "pytorch_model.bin")
    hub.down = True
    Classifier(NAME).fit(*DATA).save(tmp_path / "fitted offline")
    hub.down = False
    assert Classifier(NAME).fit(*DATA).model_.encoder.spec.digest == wanted
    assert afield.load(tmp_path / "fitted offline").predict(DATA[0]).tolist() == DATA[1]


def test_a_complete_cache_needs_no_request_and_none_describes_the_machine(hub):
    Classifier(NAME).fit(*DATA)
    assert not any("torch" in request.headers["user-agent"] for request in hub.requests)
    hub.requests.clear()
    Classifier(NAME).fit(*DATA)
    assert not hub.requests


def test_a_missing_file_that_cannot_be_fetched_is_refused(hub):
    cache_only("config.json", "model.safetensors")
    hub.down = True
    with pytest.raises(AfieldError, match="could not be fetched"):
        Classifier(NAME).fit(*DATA)


def test_a_gated_model_asks_for_a_login(hub):
    hub.gated = True
    with pytest.raises(AfieldError, match="hf auth login"):
        Classifier(NAME).fit(*DATA)


def test_a_missing_extra_is_named_before_the_weights_are_fetched(hub, monkeypatch):
    hub.files["config.json"] = json.dumps({"model_type": "electra"}).encode()
    monkeypatch.setattr("afield.errors.has_extra", lambda _: False)
    with pytest.raises(AfieldError, match="needs the extra train"):
        Classifier(NAME).fit(*DATA)
    assert not any("safetensors" in request.url.path for request in hub.requests)
