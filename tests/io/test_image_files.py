"""Decoding images, and reading folders of them."""

import io

import numpy as np
import pytest
from PIL import Image

from afield.errors import AfieldError
from afield.io.images import BrokenImage, open_image
from afield.io.reading import open_source, read


def encoded(image, kind, **settings):
    out = io.BytesIO()
    image.save(out, kind, **settings)
    return out.getvalue()


@pytest.mark.parametrize(
    ("mode", "value", "kind", "colour"),
    [
        ("RGB", (200, 10, 10), "WEBP", (200, 10, 10)),
        ("RGB", (200, 10, 10), "GIF", (200, 10, 10)),
        ("RGBA", (0, 0, 0, 0), "PNG", (255, 255, 255)),
        ("LA", (0, 128), "PNG", (127, 127, 127)),
        ("CMYK", (0, 255, 255, 0), "JPEG", (255, 0, 0)),
        ("1", 1, "BMP", (255, 255, 255)),
        ("I;16", 32896, "PNG", (128, 128, 128)),
        ("I;16B", 32896, "TIFF", (128, 128, 128)),
        ("I", 32896, "TIFF", (128, 128, 128)),
        ("F", 0.5, "TIFF", (128, 128, 128)),
    ],
)
def test_modes(mode, value, kind, colour):
    image = open_image(encoded(Image.new(mode, (8, 8), value), kind))
    assert image.mode == "RGB"
    np.testing.assert_allclose(image.getpixel((4, 4)), colour, atol=3)


def test_palette_transparency_is_white():
    image = open_image(encoded(Image.new("P", (2, 2)), "GIF", transparency=0))
    assert image.getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_rotation(kind):
    image, exif = Image.new("L", (32, 16)), Image.Exif()
    image.paste(255, (0, 0, 16, 16))
    exif[0x0112] = 6
    upright = open_image(encoded(image.convert("RGB"), kind, exif=exif))
    assert upright.size == (16, 32)
    assert upright.getpixel((8, 4))[0] > 250


def test_large_jpegs_are_decoded_small():
    assert open_image(encoded(Image.new("RGB", (1600, 800)), "JPEG"), 150).size == (400, 200)


def test_broken_images_are_named(tmp_path, monkeypatch):
    whole = encoded(Image.effect_noise((64, 64), 50), "JPEG")
    for name, content in {"cut.jpg": whole[:-500], "page.jpg": b"<html>", "big.jpg": whole}.items():
        (tmp_path / name).write_bytes(content)
    for name in ("cut.jpg", "page.jpg", "gone.jpg"):
        with pytest.raises(BrokenImage, match=name):
            open_image(tmp_path / name)
    monkeypatch.setattr("afield.io.images.MAX_PIXELS", 4000)
    with pytest.raises(BrokenImage, match=r"big\.jpg has too many pixels"):
        open_image(tmp_path / "big.jpg")


def folder(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def test_domains_and_classes_match_by_name(tmp_path):
    images = ["art/Dog/1.JPG", "photo/cat/1.png", "photo/dog/1.webp", "photo/dog/2.tif"]
    strays = [".DS_Store", "art/cat/Thumbs.db", "art/Dog/._1.JPG", "__MACOSX/a/b/c.jpg"]
    folder(tmp_path, *images, *strays)
    (tmp_path / "art/loop").symlink_to(tmp_path)
    data = read(tmp_path)
    assert data.inputs == [tmp_path / name for name in images]
    assert data.labels.tolist() == ["dog", "cat", "dog", "dog"]
    assert data.domains.tolist() == ["art", "photo", "photo", "photo"]
    with open_source(tmp_path) as source:
        assert next(source.chunks()).table.columns == ["path"]


def test_shallower_layouts(tmp_path):
    folder(tmp_path, "train/cat/1.png", "train/dog/1.png", "test/cat/2.png")
    data = read(tmp_path, split="train")
    assert (data.labels.tolist(), data.domains) == (["cat", "dog"], None)
    with pytest.raises(AfieldError, match=r"the splits 'test', 'train'.*`split=`"):
        read(tmp_path)
    assert len(read(tmp_path, purpose="predict")) == 3
    data = read(tmp_path, split="all")
    assert (data.labels.tolist(), data.domains) == (["cat", "cat", "dog"], None)
    assert read(tmp_path / "test/cat").labels is None
    assert read(tmp_path / "test/cat/2.png").inputs == [tmp_path / "test/cat/2.png"]
    with pytest.raises(AfieldError, match="no classes"):
        read(tmp_path / "test/cat", purpose="fit")


def test_mixed_depths_can_only_be_predicted(tmp_path):
    folder(tmp_path, "cat/1.png", "cat/2.png", "dog/old/1.png", "dog/old/2.png")
    with pytest.raises(AfieldError, match="Arrange them"):
        read(tmp_path)
    assert len(read(tmp_path, purpose="predict")) == 4


def test_paths_in_a_table_start_at_its_folder(tmp_path):
    (tmp_path / "t.csv").write_text("file,label\nshots\\1.jpg,cat\n,dog\n")
    assert read(tmp_path / "t.csv").inputs == [tmp_path / "shots/1.jpg", None]
