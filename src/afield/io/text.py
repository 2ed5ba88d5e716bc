"""Prepare a text for an encoder: HTML becomes its visible text, and unknown emoji become words."""

import html.entities
import re
from collections.abc import Callable
from itertools import islice

# A closing or void tag. An opening tag alone may be prose, as in "how do I centre a <div>?"
_MARKUP = re.compile(
    r"</(?:a|b|i|u|p|em|strong|span|font|div|li|[uo]l|h[1-6]|t[dhr]|table|pre|code|blockquote"
    r"|style|script|head|body|html)\s*>|<[bh]r\s*/?>|<img\s+\w+=|<!doctype html|<html[\s>]",
    re.IGNORECASE,
)
_ENTITY = re.compile(r"&(?:#\d{1,7}|#x[0-9a-f]{1,6}|[a-z]{2,8});", re.IGNORECASE)
_INVISIBLE = (
    "head, script, style, template, [hidden], [style*='display:none' i], [style*='display: none' i]"
)
_BLOCKS = (
    "address, article, aside, blockquote, br, caption, dd, div, dt, figcaption, footer, h1, h2, h3,"
    " h4, h5, h6, header, hr, li, main, nav, option, p, pre, section, td, th, tr"
)
_MAX_TAGS = 10_000  # Parsing is quadratic in the depth, and no encoder reads this far.
_SYMBOL = re.compile("[\u203c-\u3299\U0001f000-\U0001faff]")  # where emoji lie
_SKIN_TONE = re.compile(r"_(?:light|medium|dark|medium-light|medium-dark)_skin_tone")


def prepare_text(text: str, knows_emoji: Callable[[str], bool]) -> str:
    """Apply both steps. A text with no markup, entity or unknown emoji comes back as it is."""
    return emoji_to_words(visible_text(text), knows_emoji)


def visible_text(text: str) -> str:
    """Return what a browser would show of HTML, a line for each block. Entities are decoded."""
    if "<" not in text or not _MARKUP.search(text):
        return _ENTITY.sub(_decoded, text) if "&" in text else text
    from selectolax.lexbor import LexborHTMLParser

    if excess := next(islice(re.finditer("<", text), _MAX_TAGS, None), None):
        text = text[: excess.start()]
    page = LexborHTMLParser(text.encode(errors="replace").decode())
    for node in reversed(page.css(_INVISIBLE)):
        if node.tag != "html":
            node.decompose()
    for node in page.css(_BLOCKS):
        node.insert_before("\n")
        node.insert_after("\n")
    lines = (page.body.text() if page.body else "").splitlines()
    return "\n".join(filter(None, (" ".join(line.split()) for line in lines)))


def emoji_to_words(text: str, knows_emoji: Callable[[str], bool]) -> str:
    """Replace each emoji that the encoder does not know by its English name."""
    if text.isascii() or not _SYMBOL.search(text):
        return text
    import emoji

    def in_words(symbol: str, facts: dict[str, str]) -> str:
        if knows_emoji(symbol):
            return symbol
        return " " + _SKIN_TONE.sub("", facts["en"]).strip(":").replace("_", " ") + " "

    return emoji.replace_emoji(text, in_words)


def _decoded(entity: re.Match[str]) -> str:
    """Only whole entities: `html.unescape` would also read "&notes;" as "¬es;"."""
    is_known = entity[0][1] == "#" or entity[0][1:] in html.entities.html5
    return html.unescape(entity[0]) if is_known else entity[0]
