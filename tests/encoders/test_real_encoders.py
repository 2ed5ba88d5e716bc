"""The default encoders, which are downloaded on first use."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub.errors import LocalEntryNotFoundError

import afield

DEMO = Path(afield.__file__).with_name("demo.csv")


def fitted(*data):
    try:
        return afield.Classifier().fit(*data)
    except afield.AfieldError as error:
        if isinstance(error.__cause__, LocalEntryNotFoundError):
            pytest.skip("Hugging Face cannot be reached")
        raise


@pytest.fixture(scope="module")
def model():
    source = afield.read(DEMO)
    return fitted(source.inputs, source.labels, source.domains)


@pytest.mark.usefixtures("model")
def test_the_demo_gains_from_labels(run):
    scores = re.search(r"(\d+)% before the labels, (\d+)% after", run("demo").out)
    before, after = map(int, scores.groups())
    assert after > max(before + 5, 90)


def test_a_downloaded_encoder_needs_no_network(model, tmp_path):
    model.save(tmp_path / "model")
    program = (
        "import os, sys, afield\n"
        "sys.addaudithook(lambda event, _: event == 'socket.getaddrinfo' and os._exit(1))\n"
        "print(*afield.load('model').predict(['I was charged twice.', 'I forgot my password.']))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "billing login\n", done.stderr
    assert model.encoder_ == "intfloat/e5-small-v2"


def test_a_few_photos_carry_over_to_paintings():
    folder = Path(os.environ.get("AFIELD_DATA", ""), "images", "PACS")
    if not folder.is_dir():
        pytest.skip("AFIELD_DATA holds no PACS")
    photos, art = afield.read(folder / "photo"), afield.read(folder / "art_painting")
    model = fitted(photos.inputs[::30], photos.labels[::30])
    assert model.score(art.inputs[::50], art.labels[::50]) > 0.75
