"""What an encoder is given of a text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from afield.io.text import emoji_to_words, visible_text


@pytest.mark.parametrize(
    ("text", "visible"),
    [
        (
            "<html><head><title>T</title><style>p{x:1}</style></head><p>It <b>br</b>oke</p>",
            "It broke",
        ),
        ("<div>one</div><div>two<br>three</div><script>x()</script>", "one\ntwo\nthree"),
        ('<p style="DISPLAY: none">no</p><p hidden><i hidden>no</i></p><!-- no -->yes', "yes"),
        ("<table><tr><td>a</td><td>b &amp; c</td></tr></table>", "a\nb & c"),
        ("Good.<br /><br />Truly.", "Good.\nTruly."),
        ("fish &amp; chips &#8364;5 &notes; R&D", "fish & chips €5 &notes; R&D"),
        ("how do I centre a <div>?  1 < 2 > 0 <3 <mask>", None),
    ],
)
def test_visible_text(text, visible):
    assert visible_text(text) == (visible or text)


def test_deep_markup_is_cut_short():
    assert visible_text("<p>start</p>" + "<div>" * 190_000 + "end") == "start"


def test_only_unknown_emoji_become_words():
    words = emoji_to_words("ok👍🏽😡 ❤️ é→", lambda symbol: symbol == "😡").split()
    assert words == ["ok", "thumbs", "up", "😡", "red", "heart", "é→"]


@given(st.text(st.characters(exclude_characters="<&")))
def test_other_text_is_unchanged(text):
    assert emoji_to_words(visible_text(text), lambda symbol: True) == text
