"""Small made-up data sets."""

import numpy as np
import polars as pl
from PIL import Image

WORDS = {
    "good": ["great", "lovely", "superb", "fine"],
    "bad": ["awful", "broken", "poor", "dull"],
}
TOPICS = {
    "books": ["novel", "plot", "author"],
    "films": ["actor", "scene", "sequel"],
    "tools": ["drill", "blade", "handle"],
}
FILLERS = ["the", "it", "is", "and", "this", "a", "?", ","]
VOCABULARY = [word for group in (*WORDS.values(), *TOPICS.values(), FILLERS) for word in group]


def reviews(rows=180, seed=0):
    random = np.random.default_rng(seed)
    table = []
    for row in range(rows):
        label, domain = list(WORDS)[row % 2], list(TOPICS)[row % 3]
        words = [*random.choice(WORDS[label], 4), *random.choice(TOPICS[domain], 2)]
        words += list(random.choice(FILLERS[:5], random.integers(3, 6)))
        table.append((" ".join(random.permutation(words)), label, domain))
    return pl.DataFrame(table, schema=["text", "label", "domain"], orient="row")


def write_photos(folder, each=6):
    random = np.random.default_rng(0)
    for domain, light in (("day", 120), ("dusk", 80), ("night", 40)):
        for label, channel in (("red", 0), ("blue", 2)):
            (folder / domain / label).mkdir(parents=True)
            for number in range(each):
                pixels = random.integers(0, light, (24, 30, 3), dtype=np.uint8)
                pixels[..., channel] += 130
                Image.fromarray(pixels).save(folder / domain / label / f"{number}.png")
    return folder


class World:
    """Gaussian classes, which every domain moves by an offset of its own."""

    def __init__(self, classes=2, width=24, separation=2.6, seed=0):
        self.random = np.random.default_rng(seed)
        self.means = np.eye(classes, width) * separation / 2**0.5

    def draw(self, rows, shares=None, offset=0.0):
        labels = self.random.choice(len(self.means), rows, p=shares)
        noise = self.random.standard_normal((rows, self.means.shape[1]))
        return (self.means[labels] + noise + offset).astype(np.float32), labels

    def sources(self, rows=600):
        offsets = self.random.normal(0, 0.1, (3, self.means.shape[1]))
        features, labels = zip(*(self.draw(rows, offset=o) for o in offsets), strict=True)
        return np.vstack(features), np.concatenate(labels), np.repeat(["a", "b", "c"], rows)

    def far(self, along=1.0):
        """An offset in every feature, of which `along` lies between the first two classes."""
        offset = self.random.choice([-1.0, 1.0], self.means.shape[1])
        offset[: len(self.means)] = 0
        offset[:2] = along / 2**0.5, -along / 2**0.5
        return offset
