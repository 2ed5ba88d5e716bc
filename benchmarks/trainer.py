"""The trainer beside a plain PyTorch loop of DomainBed's kind: `python benchmarks/trainer.py`.

Both train the same network with the same batch sizes, steps and augmentation, from a warm start.
The plain loop gets the very rows that the trainer drew. It pads each batch of texts to its longest,
and loads images in a worker process.
"""

import argparse
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from sets import E5, Rows, print_row, read
from torchvision import transforms

import afield
from afield.training.sources import Sources

RESNET = "resnet18.a1_in1k"


@dataclass(frozen=True)
class Job:
    """`epochs` passes over `data`, in batches of `batch_size` rows of each of its four domains."""

    data: str
    tune: int | str
    epochs: int
    batch_size: int
    length: int = 128
    side: int = 96


JOBS = {
    "ResNet-18, all layers": Job("PACS/48", "all", epochs=2, batch_size=8),
    "e5-small, all layers": Job("amazon/32", "all", epochs=2, batch_size=8),
    "e5-small, upper 2 layers": Job("amazon/48", 2, epochs=5, batch_size=8),
}


def ours(job: Job, rows: Rows) -> tuple[float, float, list[np.ndarray]]:
    """The seconds of the steps and of the whole fit, and the rows of each step."""
    drawn, moments, make_batch = [], [], Sources._batch

    def recorded(self: Sources, numbers: np.ndarray, *rest: Any) -> Any:
        drawn.append(numbers)
        moments.append(time.perf_counter())
        return make_batch(self, numbers, *rest)

    class Timed(afield.Objective):
        def build(self, model: Any) -> None:
            moments.append(time.perf_counter())

        def update(self, *arguments: Any) -> None:
            super().update(*arguments)
            moments.append(time.perf_counter())

    method = Timed(epochs=job.epochs, batch_size=job.batch_size, holdout=0)
    if rows.inputs.kind == "image":
        model = afield.Classifier(f"timm/{RESNET}", method, tune=job.tune, image_size=job.side)
    else:
        model = afield.Classifier(E5, method, tune=job.tune, max_length=job.length)
    Sources._batch = recorded
    start = time.perf_counter()
    model.fit(rows.inputs, rows.labels, rows.domains)
    whole = time.perf_counter() - start
    Sources._batch = make_batch
    return max(moments) - min(moments), whole, drawn


def plain_loop(network: Any, width: int, encode: Callable, batches: Iterable, rows: Rows) -> float:
    """DomainBed's ERM. Returns the seconds of its steps."""
    head = torch.nn.Linear(width, len(np.unique(rows.labels)))
    trained = [weight for weight in network.parameters() if weight.requires_grad]
    optimiser = torch.optim.Adam([*trained, *head.parameters()], lr=5e-5)
    start = time.perf_counter()
    for inputs, labels in batches:
        loss = torch.nn.functional.cross_entropy(head(encode(inputs)), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        loss.item()
    return time.perf_counter() - start


def plain_texts(job: Job, rows: Rows, drawn: list[np.ndarray], labels: torch.Tensor) -> float:
    """Frozen layers get no gradient, and like ours no dropout."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(E5)
    network = transformers.AutoModel.from_pretrained(E5).train()
    if job.tune != "all":
        network.eval().requires_grad_(False)
        network.encoder.layer[-int(job.tune) :].train().requires_grad_(True)

    def encode(texts: list[str]) -> torch.Tensor:
        options = {"padding": True, "truncation": True, "max_length": job.length}
        return network(**tokenizer(texts, return_tensors="pt", **options)).last_hidden_state[:, 0]

    batches = ((list(rows.inputs.items[numbers]), labels[numbers]) for numbers in drawn)
    return plain_loop(network, network.config.hidden_size, encode, batches, rows)


@dataclass(frozen=True)
class Augmented:
    """DomainBed's training images."""

    paths: np.ndarray
    labels: torch.Tensor
    transform: Callable

    def __getitem__(self, row: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.transform(Image.open(self.paths[row]).convert("RGB")), self.labels[row]


def plain_images(job: Job, rows: Rows, drawn: list[np.ndarray], labels: torch.Tensor) -> float:
    """Batch normalisation is frozen, as in ours."""
    steps = [
        transforms.RandomResizedCrop(job.side, scale=(0.7, 1.0)),
        transforms.RandomHorizontalFlip(),
        transforms.ColorJitter(0.3, 0.3, 0.3, 0.3),
        transforms.RandomGrayscale(),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
    images = Augmented(rows.inputs.items, labels, transforms.Compose(steps))
    loader = torch.utils.data.DataLoader(images, batch_sampler=drawn, num_workers=1)
    network = timm.create_model(RESNET, pretrained=True, num_classes=0).eval()
    return plain_loop(network, network.num_features, network, loader, rows)


def main() -> None:
    """Print a row for each job, with the best of the repeats on each side."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--only", default="", help="a part of a job's name")
    given = parser.parse_args()
    print_row(["Trains", "Steps", "Plain loop, s", "Ours, s", "Times as fast", "Our whole fit, s"])
    for name, job in (item for item in JOBS.items() if given.only in item[0]):
        rows, seconds = read(job.data), []
        labels = torch.tensor(np.unique(rows.labels, return_inverse=True)[1])
        plain = plain_images if rows.inputs.kind == "image" else plain_texts
        for _ in range(given.repeats):
            steps, whole, drawn = ours(job, rows)
            seconds.append([plain(job, rows, drawn, labels), steps, whole])
        theirs, steps, whole = np.min(seconds, axis=0)
        print_row([name, len(drawn), theirs, steps, f"{theirs / steps:.2f}", whole])


if __name__ == "__main__":
    main()
