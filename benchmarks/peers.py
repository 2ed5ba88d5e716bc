"""Other libraries, each set up as well as we know how. See benchmarks/requirements.txt."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sets import DINO, E5, ROBERTA

LENGTH = 128
Encode = Callable[[list[Any]], Any]


def sentence_transformer() -> Encode:
    """sentence-transformers as installed."""
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(E5, device="cpu")
    model.max_seq_length = LENGTH
    return model.encode


def precisions() -> list[str]:
    """The number types that the processor computes in natively."""
    import torch

    return (
        ["float32", "bfloat16"] if torch.cpu.get_capabilities().get("avx512_bf16") else ["float32"]
    )


def int8_onnx(folder: Path, trial: list[str]) -> Encode:
    """The whole model in int8 on ONNX Runtime, at its fastest optimisation level and batch size.

    sentence-transformers' own ONNX and OpenVINO back ends need transformers 4.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnx
    import onnxruntime
    import torch
    import transformers
    from onnxruntime import quantization

    tokenizer = transformers.AutoTokenizer.from_pretrained(E5)
    if not (folder / "int8.onnx").exists():
        model = transformers.AutoModel.from_pretrained(E5, attn_implementation="eager").eval()
        example = tokenizer(
            ["a b c", "a"], padding=True, return_tensors="pt", return_token_type_ids=False
        )
        shapes = {name: {0: "rows", 1: "tokens"} for name in example}
        torch.onnx.export(
            model,
            (),
            folder / "float.onnx",
            kwargs=dict(example),
            dynamic_shapes=shapes,
            verbose=False,
        )
        exported = onnx.load(folder / "float.onnx")
        del exported.graph.value_info[:]
        quantization.quantize_dynamic(exported, folder / "int8.onnx", reduce_range=True)

    def set_up(level: Any, batch: int) -> Encode:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = level
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(folder / "int8.onnx", options)
        inputs = session.get_inputs()

        def encode(texts: list[str]) -> np.ndarray:
            order, means = np.argsort([len(text) for text in texts]), []
            for start in range(0, len(texts), batch):
                some = [texts[row] for row in order[start : start + batch]]
                feed = tokenizer(
                    some, padding=True, truncation=True, max_length=LENGTH, return_tensors="np"
                )
                states = session.run(None, {each.name: feed[each.name] for each in inputs})[0]
                mask = feed["attention_mask"][..., None]
                means.append((states * mask).sum(axis=1) / mask.sum(axis=1))
            vectors = np.vstack(means)[np.argsort(order)]
            return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

        return encode

    levels = onnxruntime.GraphOptimizationLevel
    ways = [
        set_up(level, batch)
        for level in (levels.ORT_ENABLE_BASIC, levels.ORT_ENABLE_ALL)
        for batch in (1, 4, 16)
    ]
    return min(ways, key=lambda encode: seconds(lambda: encode(trial))[0])


def papers_way() -> Encode:
    """RoBERTa-base on padded batches of 16."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(ROBERTA)
    model = transformers.AutoModel.from_pretrained(ROBERTA).eval()

    @torch.inference_mode()
    def encode(texts: list[str]) -> None:
        for start in range(0, len(texts), 16):
            batch = texts[start : start + 16]
            model(
                **tokenizer(
                    batch, padding=True, truncation=True, max_length=LENGTH, return_tensors="pt"
                )
            )

    return encode


def image_pipeline(precision: str) -> Encode:
    """The transformers pipeline."""
    import transformers

    pipeline = transformers.pipeline(
        "image-feature-extraction", DINO, device="cpu", dtype=precision, pool=True
    )
    return lambda paths: pipeline(paths, batch_size=4)


def timm_loader(precision: str) -> Encode:
    """The same architecture in timm, behind a DataLoader. Its weights are random."""
    import timm
    import torch
    from PIL import Image

    dtype = getattr(torch, precision)
    model = timm.create_model("vit_small_patch14_dinov2", img_size=224).eval().to(dtype)
    transform = timm.data.create_transform(224)

    def collate(paths: list[str]) -> Any:
        return torch.stack([transform(Image.open(path).convert("RGB")) for path in paths])

    @torch.inference_mode()
    def encode(paths: list[str]) -> None:
        for batch in torch.utils.data.DataLoader(paths, 8, num_workers=1, collate_fn=collate):
            model(batch.to(dtype))

    return encode


def logistic_head(features: np.ndarray, labels: np.ndarray) -> Any:
    """scikit-learn's logistic regression, on standardised features."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=1000)).fit(
        features, labels
    )


def setfit(texts: list[str], labels: list[str], steps: int, folder: Path) -> Any:
    """SetFit with its defaults, but stopped after this many steps."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(E5, device="cpu")
    model.model_body.max_seq_length = LENGTH
    settings = TrainingArguments(
        output_dir=str(folder), max_steps=steps, report_to="none", save_strategy="no"
    )
    Trainer(model, settings, Dataset.from_dict({"text": texts, "label": labels})).train()
    return model


def emq(probabilities: np.ndarray) -> np.ndarray:
    """QuaPy's EMQ, on a class-balanced head's probabilities."""
    from quapy.method.aggregative import EMQ

    even = np.full(probabilities.shape[1], 1 / probabilities.shape[1])
    return EMQ.EM(even, probabilities)[1].argmax(axis=1)


def coral(source: np.ndarray, labels: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Skada's CORAL, under a class-balanced ridge head."""
    from skada import CORAL
    from sklearn.linear_model import RidgeClassifier

    classes, codes = np.unique(labels, return_inverse=True)
    both = (np.vstack([source, target]) - source.mean(axis=0)) / (source.std(axis=0) + 1e-6)
    domains = np.repeat([1, -1], [len(source), len(target)])
    model = CORAL(RidgeClassifier(alpha=source.shape[1], class_weight="balanced"))
    model.fit(both, np.append(codes, [-1] * len(target)), sample_domain=domains)
    return classes[model.predict(both[len(source) :], sample_domain=domains[len(source) :])]


def seconds(work: Callable[[], Any]) -> tuple[float, Any]:
    """How long some work takes, and its result."""
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result
