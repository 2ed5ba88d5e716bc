"""Texts and pairs to token ids."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Regex, Tokenizer, pre_tokenizers

from afield.encoders.cache import content_key
from afield.encoders.checkpoint import Checkpoint
from afield.errors import AfieldError, require_extra
from afield.io.text import prepare_text

_MASK_TOKENS = ("<mask>", "[MASK]")
_CHARACTERS_PER_TOKEN = 40  # far above any real text's, so cutting characters first loses nothing
_NO_POSITION_LIMIT = 2048


class Tokens(NamedTuple):
    """One input as the encoder reads it."""

    ids: NDArray[np.int32]
    types: NDArray[np.int32]
    marker: int = 0  # where a prompt's mask stands, or else where a title ends; 0 for neither

    @property
    def key(self) -> bytes:
        """Equal for inputs that the encoder cannot tell apart."""
        return content_key(self.ids.tobytes(), self.types.tobytes(), str(self.marker))


class Template(NamedTuple):
    """The fixed tokens around one or two texts: `None` marks a text's place."""

    ids: list[int | None]
    types: list[int]


class TextPreprocessor:
    """Cuts texts to length and adds the tokenizer's special tokens, or a prompt.

    `max_length` counts every token of a single text, and each sentence's own tokens in a pair.
    With `keep_ends`, a long text loses its middle rather than its end, where verdicts stand.
    With `clean`, HTML first becomes its visible text, and unknown emoji become words.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        *,
        max_length: int,
        pairs: bool = False,
        keep_ends: bool = False,
        prompt: bool = False,
        clean: bool = False,
    ) -> None:
        self._clean, self._reads_titles = clean, clean and not (pairs or prompt)
        self._tokenizer = load_tokenizer(checkpoint)
        self.mask = mask_id(self._tokenizer) if prompt else None
        if prompt and self.mask is None:
            raise AfieldError(
                "The pooling 'mask' needs an encoder with a mask token. Choose another `readout=`."
            )
        if self.mask is not None and not pairs:
            self.template = self._with_prefix([*self._ids("It was"), self.mask, *self._ids(".")])
        elif self.mask is not None:
            self.template = self._with_separator([*self._ids("?"), self.mask, *self._ids(",")])
        elif pairs and checkpoint.is_decoder:
            self.template = self._with_separator(self._ids("\n"))
        else:
            self.template = self._template(2 if pairs else 1)
        fixed = sum(token is not None for token in self.template.ids)
        room = position_limit(checkpoint) - fixed
        self.budget = min(max_length, room // 2) if pairs else min(max_length - fixed, room)
        if self.budget < 1:
            raise AfieldError(f"`max_length=` must be more than {0 if pairs else fixed}.")
        self.kept_end = self.budget // 2 if keep_ends else 0  # of the budget's tokens

    def __call__(self, items: Sequence[Any]) -> list[Tokens]:
        """Tokenize texts, or pairs of texts."""
        rows = self._encode(items, self._clip_characters)
        return [
            self._fill([self._truncate(ids) for ids in row], self.title_length(text))
            for row, text in rows
        ]

    def token_ids(self, items: Sequence[Any], limit: int) -> list[list[list[int]]]:
        """For each text or pair, each text's first `limit` tokens, with no special tokens."""
        rows = self._encode(items, lambda text: text[: limit * _CHARACTERS_PER_TOKEN])
        return [[ids[:limit] for ids in row] for row, _ in rows]

    def prepare(self, text: str) -> str:
        """The text as the tokenizer gets it, but for any prompt."""
        return prepare_text(text, self.knows_emoji) if self._clean else text

    def knows_emoji(self, emoji: str) -> bool:
        """Whether its first character survives tokenizing."""
        return emoji[0] in self._tokenizer.decode(self._ids(emoji))

    def _encode(
        self, items: Sequence[Any], clip: Callable[[str], str]
    ) -> list[tuple[list[list[int]], str]]:
        """The tokens of each item's texts, and its first text as the tokenizer got it."""
        rows: list[Any] = [(item,) if isinstance(item, str) else item for item in items]
        rows = [[self.prepare(text) for text in row] for row in rows]
        if self.mask is not None:
            rows = [prompted(*row) for row in rows]
        # The tokenizer refuses lone surrogates.
        rows = [[clip(text).encode(errors="replace").decode() for text in row] for row in rows]
        texts = [text for row in rows for text in row]
        encoded = iter(self._tokenizer.encode_batch_fast(texts, add_special_tokens=False))
        return [([next(encoded).ids for _ in row], row[0]) for row in rows]

    def title_length(self, text: str) -> int:
        """The tokens of a prepared text's first line; 0 if it has no second line."""
        title, _, body = text.strip().partition("\n")
        return len(self._ids(title)) if body and self._reads_titles else 0

    @property
    def blank(self) -> list[int]:
        """What stands for a text with no tokens, where the tokenizer adds none either."""
        return self._ids(" ") or [0]

    def _ids(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def _template(self, texts: int) -> Template:
        """Learn the tokenizer's special tokens from how it encodes an example."""
        example = self._tokenizer.encode("a", "a" if texts == 2 else None)
        template, previous = Template([], []), None
        for token, kind, text in zip(
            example.ids, example.type_ids, example.sequence_ids, strict=True
        ):
            if text is None or text != previous:
                template.ids.append(token if text is None else None)
                template.types.append(kind)
            previous = text
        return template

    def _with_separator(self, joint: list[int]) -> Template:
        single = self._template(1).ids
        place = single.index(None)
        ids = [*single[:place], None, *joint, *single[place:]]
        return Template(ids, [0] * len(ids))

    def _with_prefix(self, opening: list[int]) -> Template:
        ids = self._with_separator(opening).ids
        ids.remove(None)
        return Template(ids, [0] * len(ids))

    def _clip_characters(self, text: str) -> str:
        limit = self.budget * _CHARACTERS_PER_TOKEN
        return f"{text[:limit]} {text[-limit:]}" if len(text) > 2 * limit else text

    def _truncate(self, ids: list[int]) -> list[int]:
        if len(ids) <= self.budget:
            return ids
        return ids[: self.budget - self.kept_end] + ids[len(ids) - self.kept_end :]

    def _fill(self, texts: list[list[int]], title_length: int) -> Tokens:
        ids: list[int] = []
        types: list[int] = []
        marker = title_length and self.template.ids.index(None) + title_length
        for token, kind in zip(*self.template, strict=True):
            if token is not None and token == self.mask:
                marker = len(ids)
            piece = texts.pop(0) if token is None else [token]
            ids += piece
            types += [kind] * len(piece)
        if not ids:
            ids = self.blank
            types = [0] * len(ids)
        return Tokens(np.array(ids, np.int32), np.array(types, np.int32), marker)


def load_tokenizer(checkpoint: Checkpoint) -> Tokenizer:
    """The checkpoint's tokenizer, set to leave length and padding to us."""
    file = checkpoint.folder / "tokenizer.json"
    if not file.is_file():
        require_extra("train", f"The encoder {checkpoint.name}, which has no tokenizer.json,")
    tokenizer: Tokenizer
    try:
        if file.is_file():
            tokenizer = Tokenizer.from_file(str(file))
        else:
            from transformers import AutoTokenizer

            loaded: Any = AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=False)
            tokenizer = loaded.backend_tokenizer
    except Exception as error:  # tokenizers raises plain exceptions
        raise AfieldError(f"The tokenizer of {checkpoint.name} does not load: {error}") from error
    if tokenizer.get_vocab_size(with_added_tokens=False) <= len(
        tokenizer.get_added_tokens_decoder()
    ):
        raise AfieldError(f"{checkpoint.name} has no tokenizer. Save one into the same folder.")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True  # a "[SEP]" in a user's text is text
    if not checkpoint.legacy:
        _split_special_tokens(tokenizer)
    return tokenizer


def _split_special_tokens(tokenizer: Tokenizer) -> None:
    """A SentencePiece vocabulary also holds "<mask>" as a piece that text could match."""
    starts = [
        f"{re.escape(token.content[0])}(?={re.escape(token.content[1:])})"
        for number, token in tokenizer.get_added_tokens_decoder().items()
        if token.special and number in tokenizer.encode(token.content, add_special_tokens=False).ids
    ]
    if starts:
        split = pre_tokenizers.Split(Regex("|".join(starts)), "merged_with_previous")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [*filter(None, [tokenizer.pre_tokenizer]), split]
        )


def mask_id(tokenizer: Tokenizer) -> int | None:
    """The id of the mask token, if there is one."""
    ids = (tokenizer.token_to_id(token) for token in _MASK_TOKENS)
    return next((int(found) for found in ids if found is not None), None)


def position_limit(checkpoint: Checkpoint) -> int:
    """The longest sequence that the encoder takes."""
    config = checkpoint.config
    positions = config.get("max_position_embeddings") or config.get("n_positions")
    if not positions or positions < 0:
        return _NO_POSITION_LIMIT
    return int(positions) - position_offset(checkpoint)


def position_offset(checkpoint: Checkpoint) -> int:
    """RoBERTa and its relatives number positions from after the padding id."""
    relatives = ("roberta", "xlm-roberta", "camembert", "mpnet", "longformer", "data2vec-text")
    config = checkpoint.config
    return int(config.get("pad_token_id", 1)) + 1 if config.get("model_type") in relatives else 0


def prompted(first: str, second: str | None = None) -> tuple[str, ...]:
    """Texts as they stand in a prompt, where a pair must read as one sentence."""
    if second is None:
        return (f" {first}",)
    return first.rstrip(" ."), f" {second[:1].lower()}{second[1:]}"
