"""When two labels are the same class, and when a column holds no classes at all."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from decimal import Decimal
from unicodedata import normalize

import numpy as np

from afield.errors import listing
from afield.io.limits import MAX_CLASSES

logger = logging.getLogger(__name__)

_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?%?", re.IGNORECASE)
_OTHER_WIDTH = re.compile("[\u00a0\u202f\u3000\uff01-\uffee]+")  # no-break, full and half width
_MONTH = (
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:r?uary|ch|il|e|y|ust|t?(?:[eo]m?ber)?)"
)
_DATE = re.compile(
    rf"(?i)\d{{4}}[-/.]\d\d?[-/.]\d|\d[-/.]\d\d?[-/.]\d{{4}}|\d/\d\d?/\d\d|\d:\d\d"
    rf"|\b{_MONTH}\W+\d|\d\W+{_MONTH}"
)
_ONLY_DATE = re.compile(
    rf"(?i)(?:[\d\W]|(?:{_MONTH}|(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{{0,6}}"
    r"|[ap]m|utc|gmt|[a-z]{1,2}[sd]t|at|st|nd|rd|th|t|z)(?![a-z]))++"
)
_STRAY_STOP = re.compile(r"(?<=\w)[.,]$")
_MAX_FRACTIONAL_CLASSES = 10  # half stars, from 0.5 to 5
_ACRONYM_LETTERS = 2
_TYPO_SHARE = 0.1


def label_text(value: object) -> str:
    """Spell a label as a text file would: the number 1.0 is "1". No label is ""."""
    if value is None:
        return ""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating | Decimal):
        if value != value:
            return ""
        if float(value).is_integer():
            return str(int(value))
    return str(value).strip()


def label_key(value: object) -> str:
    """Return the text by which labels match: "Pos " is "pos"; 1, 1.0 and "1.0" are "1"."""
    # Not NFKC or casefold throughout, which would also join "m²" with "m2" and "Maße" with "Masse".
    text = _OTHER_WIDTH.sub(lambda found: normalize("NFKC", found[0]), label_text(value))
    text = normalize("NFC", text).lower()
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text


def is_number(text: str) -> bool:
    """Whether a cell holds a number, with a decimal point or comma."""
    return _NUMBER.fullmatch(text.strip()) is not None


def is_date(text: str) -> bool:
    """Whether a cell holds a date or a time of day, and nothing else."""
    return len(text) < 50 and bool(_DATE.search(text) and _ONLY_DATE.fullmatch(text))


def _canonical_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Map each spelling to the commonest one of its class; a tie goes to lower case."""
    keys = {text: label_key(text) for text in counts}
    sizes: Counter[str] = Counter()
    for text, key in keys.items():
        sizes[key] += counts[text]
    groups = defaultdict(list)
    for text in sorted(counts, key=lambda text: (-counts[text], len(text), text.swapcase())):
        key = keys[text]
        bare = _STRAY_STOP.sub("", key)
        groups[bare if sizes[bare] >= 2 * sizes[key] else key].append(text)  # a typo is rare
    # "IT" and "it" may be two words, unless "YES" and "yes" show that the case means nothing.
    cased = [key for key, group in groups.items() if len({t.isupper() for t in group}) > 1]
    acronyms = set(cased) if all(len(key) <= _ACRONYM_LETTERS for key in cased) else set()
    canonical = {}
    for key, group in groups.items():
        for text in group:
            apart = key in acronyms and counts[text] >= _TYPO_SHARE * sizes[key]
            canonical[text] = next(t for t in group if not apart or t.isupper() == text.isupper())
    return canonical


def merged_spellings(counts: Mapping[str, int], what: str) -> dict[str, str]:
    """Map each spelling of some labels or domains to the one that is kept, naming each merge."""
    canonical = _canonical_spellings(counts)
    merged = defaultdict(list)
    for spelling, kept in canonical.items():
        if spelling != kept:
            merged[kept].append(spelling)
    if merged:
        merges = "; ".join(f"{listing(others)} as {kept!r}" for kept, others in merged.items())
        logger.warning("Merged spellings of the %s: reading %s.", what, merges)
    return canonical


def why_not_classes(counts: Counter[str]) -> str | None:
    """Give the cause and the remedy if these labels are not classes."""
    keys = {label_key(text) for text in counts}
    fractions = sorted(key for key in keys if is_number(key) and not key.lstrip("+-").isdigit())
    too_many = len(keys) > min(_MAX_FRACTIONAL_CLASSES, max(2, counts.total() / 2))
    if fractions and too_many and sum(map(is_number, keys)) >= 0.8 * len(keys):
        return (
            f"holds continuous scores, not classes ({len(keys):,} different numbers, such as "
            f"{fractions[len(fractions) // 2]}). Turn them into classes with a threshold"
        )
    if len(keys) > MAX_CLASSES:
        return f"has more than {MAX_CLASSES:,} different values. Group them into fewer classes"
    return None
