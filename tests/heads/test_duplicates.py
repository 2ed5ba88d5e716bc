import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import World, reviews

from afield import Classifier
from afield.heads.duplicates import duplicate_groups
from afield.heads.folds import make_folds
from afield.io.inputs import as_inputs


def sentences(rows, words=12, seed=0):
    numbers = np.random.default_rng(seed).integers(2000, size=(rows, words))
    return [" ".join(f"w{number}" for number in row) for row in numbers]


def groups_of(items):
    return duplicate_groups(as_inputs(items))


def assert_halves_pair_up(items):
    first, second = np.split(groups_of(items), 2)
    assert list(first) == list(second)
    assert len(set(first)) == len(first)


@pytest.mark.parametrize(
    "edit",
    [
        str.upper,
        "RT @someone: {}".format,
        "[external] {}".format,
        "{} https://t.co/abc".format,
        "{}. Sent from my phone, so please excuse any typing errors".format,
    ],
)
def test_an_edited_copy_joins_its_original(edit):
    texts = sentences(300)
    assert_halves_pair_up(texts + [edit(text) for text in texts])


def test_a_shared_signature_does_not_make_copies():
    signature = sentences(1, words=80, seed=1)[0]
    assert groups_of([f"{text} {signature}" for text in sentences(200)]).max() == 199


def test_short_texts_and_symbols_stay_apart():
    texts = ["good", "bad", "not good", "👍", "👎", "?", "!", "很好", "很差", "\ud800", "RT good"]
    groups = groups_of(texts)
    assert len(set(groups)) == len(texts) - 1
    assert groups[0] == groups[-1]


def test_pairs_are_copies_only_if_both_texts_are():
    premises, hypotheses = sentences(10, words=60), sentences(200, words=5, seed=1)
    pairs = [(premises[row % 10], text) for row, text in enumerate(hypotheses)]
    assert_halves_pair_up(pairs + [(f"Look: {first}", second) for first, second in pairs])


def test_a_chain_of_similar_texts_is_no_group():
    words = sentences(1, words=400)[0].split()
    windows = [" ".join(words[start : start + 30]) for start in range(370)]
    assert np.bincount(groups_of(windows)).max() <= 50


def test_a_resized_and_recompressed_image_joins_its_original():
    def saved_again(image):
        file = io.BytesIO()
        image.resize((70, 50)).save(file, "JPEG", quality=70)
        return file.getvalue()

    colours = np.random.default_rng(0).integers(256, size=(40, 4, 4, 3), dtype=np.uint8)
    images = [Image.fromarray(each).resize((140, 100)) for each in colours]
    assert_halves_pair_up(images + [saved_again(image) for image in images])


def test_features_with_a_little_noise_are_copies_but_a_tight_class_is_not():
    world = World(classes=20, width=64, separation=100)
    features, _ = world.draw(600)
    assert_halves_pair_up(np.vstack([features, features + world.random.normal(0, 0.01, (600, 64))]))


@given(st.permutations(range(60)))
def test_row_order_does_not_change_the_groups(order):
    texts = np.array(sentences(40) + [f"so {text}" for text in sentences(20)], dtype=object)
    assert list(groups_of(texts[order])) == list(groups_of(texts)[order])


@given(st.integers(0, 999), st.integers(1, 9), st.integers(2, 400))
def test_no_group_is_in_two_folds(seed, domains, groups):
    random = np.random.default_rng(seed)
    labels, domains, groups = (
        np.unique(random.integers(count, size=120), return_inverse=True)[1]
        for count in (3, domains, groups)
    )
    folds = make_folds(labels, domains, groups).of_row
    assert len(set(zip(groups, folds, strict=True))) == groups.max() + 1


@pytest.mark.parametrize("prefix", ["", "RT ", "and "])
def test_copies_in_two_domains_do_not_make_random_labels_look_learnt(prefix, tiny):
    texts = list(reviews(90)["text"])
    labels = np.tile(np.random.default_rng(0).integers(3, size=90), 2)
    both = texts + [prefix + text for text in texts]
    model = Classifier(tiny("bert")).fit(both, labels, np.repeat(["a", "b"], 90))
    assert model.expected_score_ < 0.45


def test_cumulative_exports_expect_what_disjoint_ones_do():
    features, labels = World(width=300).draw(400)
    cumulative = np.r_[0:200, 0:400]
    nested = Classifier().fit(features[cumulative], labels[cumulative], np.arange(600) < 200)
    disjoint = Classifier().fit(features, labels, np.arange(400) < 200)
    assert nested.expected_score_ == pytest.approx(disjoint.expected_score_, abs=0.03)
