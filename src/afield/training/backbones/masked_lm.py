"""The part of a masked language model that turns the state at a mask into a word."""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import nn

from afield.encoders.checkpoint import Checkpoint
from afield.encoders.pytorch.network import quiet_loading
from afield.encoders.tokens import load_tokenizer
from afield.errors import AfieldError


class MaskedLMHead(NamedTuple):
    """`vocabulary(transform(state))` scores every token."""

    transform: nn.Sequential
    vocabulary: nn.Linear
    tokenizer: Any

    def tokens_of(self, word: str) -> list[int]:
        """As it would stand in the middle of a sentence."""
        return list(self.tokenizer.encode(f" {word}", add_special_tokens=False).ids)


def masked_words(checkpoint: Checkpoint) -> MaskedLMHead:
    """Refuses an encoder that has no such head. The result is shared, so copy what is trained."""
    head = _load_head(checkpoint, checkpoint.digest) if checkpoint.fills_masks else None
    if head is None:
        raise AfieldError(
            f"This method needs a masked-word head like BERT's, and {checkpoint.name} has none. "
            "Use `encoder=FacebookAI/roberta-base`, or leave it at auto."
        )
    return head


@lru_cache(maxsize=1)
def _load_head(checkpoint: Checkpoint, digest: str) -> MaskedLMHead | None:
    """Architectures name its parts differently, so they are found by kind and tried on a probe."""
    from transformers import AutoModelForMaskedLM

    with quiet_loading():
        model = AutoModelForMaskedLM.from_pretrained(
            checkpoint.folder, dtype=torch.float32, trust_remote_code=False
        )
    vocabulary = model.get_output_embeddings()
    others = {*model.base_model.modules(), vocabulary}
    dense, norm = (
        [part for part in model.modules() if isinstance(part, kind) and part not in others]
        for kind in (nn.Linear, nn.LayerNorm)
    )
    if not len(dense) == len(norm) == 1:
        return None
    transform = nn.Sequential(dense[0], nn.GELU(), norm[0])
    probe = torch.arange(5, 9)[None]
    with torch.no_grad():
        ours = vocabulary(transform(model.base_model(probe).last_hidden_state))
        if not torch.allclose(ours, model(probe).logits, atol=1e-2):
            return None
    return MaskedLMHead(transform, vocabulary.requires_grad_(False), load_tokenizer(checkpoint))
