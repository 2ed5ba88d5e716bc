"""A `TextPreprocessor` in two halves: a tokenizer that pads, and a graph that truncates.

No tokenizer can drop a text's middle, or give each text of a pair a length of its own.
"""

import json

import numpy as np
from tokenizers import Tokenizer, normalizers, processors

from afield.deploy.export.builder import GraphBuilder
from afield.encoders.encoder import Encoder
from afield.encoders.tokens import Template, TextPreprocessor, load_tokenizer
from afield.heads.ngrams import BUCKETS, MAX_TOKENS, MULTIPLIER, NgramHead

END = np.iinfo(np.int64).max


def exported_tokenizer(encoder: Encoder) -> tuple[Tokenizer, bool]:
    """The tokenizer to export, and whether its caller must first edit texts to fit a prompt.

    A tokenizer treats both texts of a pair alike, so it cannot make a pair's edits.
    """
    preprocessor, pairs = encoder.tokenize, encoder.spec.kind == "pair"
    original = load_tokenizer(encoder.checkpoint)
    tokenizer = _without_special_tokens(original)
    tokenizer.post_processor = _post_processor(preprocessor, original)
    padding = encoder.checkpoint.config.get("pad_token_id")
    padding = padding if isinstance(padding, int) and padding >= 0 else 0
    tokenizer.enable_padding(pad_id=padding, pad_token=original.id_to_token(padding) or "")
    # A normalizer would put its space before each added token as well.
    added = any(not token.special for token in original.get_added_tokens_decoder().values())
    if encoder.spec.prompt and not (pairs or added):
        steps = [normalizers.Prepend(" "), *filter(None, [tokenizer.normalizer])]
        tokenizer.normalizer = normalizers.Sequence(steps)
    return tokenizer, encoder.spec.prompt and (pairs or added)


def split_texts(
    graph: GraphBuilder, template: Template, ids: str, mask: str, second: str | None = None
) -> list[str]:
    """The tokens of the text, or of each of the pair, in one padded row."""
    add = graph.add
    ids = add("Compress", ids, graph.cast(mask, bool), axis=0)
    places = [place for place, token in enumerate(template.ids) if token is None]
    starts: list[list[int] | str] = [[places[0]]]
    ends: list[list[int] | str] = [[places[-1] + 1 - len(template.ids) or END]]
    if second is not None:
        split = add("Sub", add("Shape", ids), add("ReduceSum", add("Mul", second, mask)))
        starts.append(split)
        ends.insert(0, add("Sub", split, places[1] - places[0] - 1))
    return [add("Slice", ids, *bounds) for bounds in zip(starts, ends, strict=True)]


def fill_template(
    graph: GraphBuilder, preprocessor: TextPreprocessor, texts: list[str]
) -> tuple[str, str, str]:
    """Truncate the texts, and add the special tokens. Gives the ids, types and mask position."""
    add, template = graph.add, preprocessor.template
    truncated = (_truncate(graph, preprocessor, text) for text in texts)
    pieces = [next(truncated) if token is None else [token] for token in template.ids]
    if len(pieces) == 1:
        empty = graph.cast(add("Equal", add("Shape", pieces[0]), 0), np.int64)
        blank = add("Slice", preprocessor.blank, [0], add("Mul", empty, len(preprocessor.blank)))
        pieces = [add("Concat", pieces[0], blank, axis=0)]
    lengths = [add("Shape", piece) if isinstance(piece, str) else [1] for piece in pieces]
    types = [add("Expand", [kind], n) for kind, n in zip(template.types, lengths, strict=True)]
    mask_piece = 0 if preprocessor.mask is None else template.ids.index(preprocessor.mask)
    mask_at = add("ReduceSum", add("Concat", [0], *lengths[:mask_piece], axis=0))
    return add("Concat", *pieces, axis=0), add("Concat", *types, axis=0), mask_at


def _truncate(graph: GraphBuilder, preprocessor: TextPreprocessor, text: str) -> str:
    add, opening = graph.add, preprocessor.budget - preprocessor.kept_end
    resume = add("Max", add("Sub", add("Shape", text), preprocessor.kept_end), opening)
    kept = add("Slice", text, [0], [opening]), add("Slice", text, resume, [END])
    return add("Concat", *kept, axis=0)


def hash_ngrams(graph: GraphBuilder, texts: list[str]) -> str:
    """What `heads.ngrams.hash_ngrams` gives, and `BUCKETS`, so that it is never empty."""
    add = graph.add
    texts = [add("Slice", text, [0], [MAX_TOKENS]) for text in texts]
    tokens = texts[0]
    if len(texts) == 2:
        equal = graph.cast(add("Equal", add("Unsqueeze", texts[0], [1]), texts[1]), np.int32)
        sides = []
        for side, text in enumerate(texts):
            shared = graph.cast(add("ReduceSum", equal, [1 - side], keepdims=0), bool)
            sides.append(add("Where", shared, side, add("Add", add("Mul", text, 2), 2 + side)))
        tokens = add("Concat", *sides, axis=0)
    leading = add("Mul", add("Add", add("Slice", tokens, [0], [-1]), 1), MULTIPLIER)
    bigrams = add("Add", leading, add("Slice", tokens, [1], [END]))
    hashes = add("Mod", add("Concat", tokens, bigrams, axis=0), BUCKETS)
    return add("Unique", add("Concat", hashes, [BUCKETS], axis=0))


def ngram_logits(graph: GraphBuilder, head: NgramHead, hashes: str) -> str:
    """`NgramHead.logits` of one row. A hash that the head lacks finds a last row of zeros."""
    add, places = graph.add, np.full(BUCKETS + 1, -1, np.int32)
    places[head.buckets] = np.arange(len(head.buckets))
    rows = add("Gather", places, hashes)
    weight, idf = (
        graph.cast(add("Gather", np.pad(table, [(0, 1), (0, 0)]), rows), np.float64)
        for table in (head.weight, head.idf[:, None])
    )
    norm = add("Sqrt", add("Add", add("ReduceSumSquare", idf), 1.0))
    return graph.cast(add("Div", add("ReduceSum", weight, [0]), norm), np.float32)


def _without_special_tokens(tokenizer: Tokenizer) -> Tokenizer:
    """A "[SEP]" in a user's text is text, but tokenizer.json has no setting for that."""
    described = json.loads(tokenizer.to_str())
    vocabulary = tokenizer.get_vocab(with_added_tokens=False)
    # Added tokens outside the vocabulary are numbered in turn, so such a special one keeps its
    # place, under a name that no text holds.
    described["added_tokens"] = [
        token | {"content": f"\uffff{token['content']}", "normalized": False}
        if token["special"]
        else token
        for token in described["added_tokens"]
        if not (token["special"] and token["content"] in vocabulary)
    ]
    plain: Tokenizer = Tokenizer.from_str(json.dumps(described))
    return plain


def _post_processor(
    preprocessor: TextPreprocessor, tokenizer: Tokenizer
) -> processors.TemplateProcessing:
    """The preprocessor's template, with the type 1 from a pair's second text on."""
    pieces, texts = [], 0
    for token in preprocessor.template.ids:
        texts += token is None
        name = f"${'AB'[texts - 1]}" if token is None else f"token{token}"
        pieces.append(f"{name}:{int(texts == 2)}")
    fixed = [
        {"id": f"token{token}", "ids": [token], "tokens": [tokenizer.id_to_token(token)]}
        for token in {token for token in preprocessor.template.ids if token is not None}
    ]
    return processors.TemplateProcessing(
        **{"pair" if texts == 2 else "single": pieces}, special_tokens=fixed
    )
