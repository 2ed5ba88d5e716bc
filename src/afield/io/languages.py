"""Which languages some texts are in."""

import re
from collections import Counter
from functools import cache
from typing import Any

from afield.io.inputs import Inputs

ENGLISH = "en"
TEXTS_READ = 200
_CHARACTERS_READ = 400
_MIN_BYTES = 20  # anything shorter could be in any language
_MIN_SHARE = 0.15  # of texts that are not English; fewer are strays or the identifier's errors
_MIN_PROBABILITY = 0.3
_WORD = re.compile(r"\w+")
_ENGLISH_WORDS = frozenset(
    "the and you that this with for have has are not it is my of to from but what how can your "  # noqa: SIM905
    "they will be at by his she would there were been".split()
)
_LINKS_AND_NAMES = re.compile(r"https?://\S+|[@#]\w+|<[^>]{1,40}>")


def languages_of(inputs: Inputs) -> list[str]:
    """The ISO codes of the main languages, commonest first. Images and features have none."""
    if inputs.kind not in ("text", "pair"):
        return []
    texts = [_prose(item) for item in inputs.items[inputs.sample(TEXTS_READ)]]
    texts = [text for text in texts if len(text.encode()) >= _MIN_BYTES]
    least = _MIN_SHARE * len(texts)
    unsure = [text for text in texts if not _plainly_english(text)]
    counts = Counter({ENGLISH: len(texts) - len(unsure)})
    if len(unsure) > least:  # else the identifier, which is slow to load, could change nothing
        guesses = map(_identifier().classify, unsure)
        counts.update(
            language for language, probability in guesses if probability > _MIN_PROBABILITY
        )
    if counts.total() - counts[ENGLISH] <= least:
        return [ENGLISH] if counts[ENGLISH] else []
    return [language for language, count in counts.most_common() if count > least / 3]


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def _prose(item: Any) -> str:
    parts = [item] if isinstance(item, str) else item
    text = " ".join(part[:_CHARACTERS_READ] for part in parts)
    return _LINKS_AND_NAMES.sub("", text).strip().lower().encode(errors="replace").decode()


def _plainly_english(text: str) -> bool:
    words = _WORD.findall(text)
    return 12 * len(_ENGLISH_WORDS.intersection(words)) >= max(len(words), 1)
