"""Which encoder suits some inputs, and where it is worth reading."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from afield.encoders.checkpoint import find_checkpoint
from afield.encoders.compiled.architectures import require_torch
from afield.encoders.encoder import GIVEN, PRECOMPUTED, Encoder, EncoderSpec
from afield.encoders.readout import Readout, Tap, depth_of, parse_readout
from afield.encoders.tokens import load_tokenizer, mask_id
from afield.errors import AfieldError, require_extra
from afield.io.inputs import KIND_NAMES, Inputs, Kind
from afield.io.languages import ENGLISH

ENGLISH_TEXTS = "intfloat/e5-small-v2"
ENGLISH_PAIRS = "FacebookAI/roberta-base"
OTHER_TEXTS = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
OTHER_PAIRS = "FacebookAI/xlm-roberta-base"
IMAGES = "facebook/dinov2-small"
# Its model card's, and bs, nn and no, which the identifier also gives for hr and nb.
_OTHER_TEXTS_LANGUAGES = frozenset(
    "ar bg bs ca cs da de el en es et fa fi fr gl gu he hi hr hu hy id it ja ka ko ku lt lv mk "  # noqa: SIM905
    "mn mr ms my nb nl nn no pl pt ro ru sk sl sq sr sv th tr uk ur vi zh".split()
)
_MAX_DEPTHS = 12
_ROWS_SAMPLED = 200


@dataclass(frozen=True)
class EncoderOptions:
    """What the user chose; see `Classifier`."""

    encoder: str = "auto"
    readout: str = "auto"
    max_length: int | None = None
    exact: bool = False
    device: str = "auto"
    image_size: int | None = None
    tune: int | Literal["all"] = 0  # the layers that the method itself trains
    auto_tune: bool = False  # whether `training.auto_tune` follows a frozen fit


def trains_layers(tune: object) -> bool:
    """Whether this value of `tune` has the trainer train the encoder's layers."""
    return bool(tune) and tune != "auto"


@dataclass(frozen=True)
class ReadingStyle:
    """How inputs are read where the user leaves it open."""

    search: bool  # many depths, rather than the last layer's summary token
    exact: bool
    text_length: int
    pair_length: int  # of each sentence
    keep_ends: bool
    prompt: bool = False  # read at a prompt's mask


PUBLISHED = ReadingStyle(search=False, exact=True, text_length=128, pair_length=48, keep_ends=False)
PROMPTED = replace(PUBLISHED, prompt=True)
SEARCHED = ReadingStyle(search=True, exact=False, text_length=256, pair_length=128, keep_ends=True)


def open_encoder(
    kind: Kind, languages: list[str], options: EncoderOptions, style: ReadingStyle
) -> Encoder:
    """The encoder for these inputs, pinned to the files that it has now."""
    if style.prompt and kind not in ("text", "pair"):
        raise AfieldError(
            f"This method prompts a language model, so it takes no {KIND_NAMES[kind]}."
        )
    tunes = options.tune or options.auto_tune
    if tunes and kind == "features":
        raise AfieldError("Precomputed features have no layers to tune. Leave `tune=` at 0.")
    name = options.encoder
    if name == "auto":  # the encoders for pairs are those that fill in masks
        name = _default_encoder("pair" if style.prompt and kind == "text" else kind, languages)
    if options.image_size and kind != "image":
        raise AfieldError(f"The inputs are {KIND_NAMES[kind]}. Leave `image_size=` out.")
    if (name == PRECOMPUTED) != (kind == "features"):
        raise AfieldError(
            f"The inputs are {KIND_NAMES[kind]}, which the encoder {name} does not take. "
            "Leave `encoder=` at auto."
        )
    if kind == "features":
        return Encoder(EncoderSpec(PRECOMPUTED, kind, exact=True))
    if tunes or options.device not in ("auto", "cpu"):
        require_extra("train", "Fine-tuning" if tunes else f"The device {options.device!r}")
    checkpoint = find_checkpoint(name, check=require_torch)
    spec = EncoderSpec(
        checkpoint.name,
        kind,
        checkpoint.revision,
        checkpoint.digest,
        exact=options.exact or style.exact or bool(options.tune),
        image_size=options.image_size,
    )
    if kind != "image" and not checkpoint.takes_images:
        prompt = style.prompt or "mask" in options.readout.lower()
        if options.readout == "auto" and kind == "pair" and style.search and checkpoint.fills_masks:
            prompt = mask_id(load_tokenizer(checkpoint)) is not None
        length = options.max_length or (style.pair_length if kind == "pair" else style.text_length)
        spec = replace(
            spec, max_length=length, keep_ends=style.keep_ends, prompt=prompt, clean_texts=True
        )
    return Encoder(spec, options.device)


def readouts_of(
    encoder: Encoder, options: EncoderOptions, style: ReadingStyle, source: Inputs | None = None
) -> tuple[tuple[Readout, ...], Readout]:
    """The readouts to choose from, shallowest first, and the one that is usually best."""
    if encoder.spec.kind == "features":
        if options.readout != "auto":
            raise AfieldError("Precomputed features have no layers. Leave `readout=` at auto.")
        only = GIVEN
    elif options.readout != "auto":
        only = parse_readout(options.readout, encoder.layers)
        if any(tap.pooling == "title" for tap in only) and (
            encoder.spec.kind != "text" or encoder.spec.prompt
        ):
            raise AfieldError(
                "The pooling 'title' takes single texts and no 'mask'. Choose another `readout=`."
            )
        if style.prompt and [tap.pooling for tap in only] != ["mask"]:
            raise AfieldError("This method reads one layer at its mask. Leave `readout=` at auto.")
    elif style.search and (encoder.layers > 1 or encoder.spec.kind != "image"):
        readouts, default = _readouts_to_search(encoder, _has_titles(encoder, source))
        if not options.tune:
            return readouts, default
        only = tuple(tap for tap in default if tap.layer == depth_of(default))
    else:
        pooling = "last" if encoder.checkpoint.is_decoder else "first"
        only = (Tap(encoder.layers, "mask" if style.prompt else pooling),)
    return (only,), only


def _default_encoder(kind: Kind, languages: list[str]) -> str:
    english = set(languages) <= {ENGLISH}
    # The larger model is three times as slow, but was trained on twice as many languages.
    multilingual = OTHER_TEXTS if set(languages) <= _OTHER_TEXTS_LANGUAGES else OTHER_PAIRS
    return {
        "text": ENGLISH_TEXTS if english else multilingual,
        "pair": ENGLISH_PAIRS if english else OTHER_PAIRS,
        "image": IMAGES,
        "features": PRECOMPUTED,
    }[kind]


def _has_titles(encoder: Encoder, source: Inputs | None) -> bool:
    """Whether most texts have a first line apart. Pooling it alone takes no further pass."""
    if source is None or source.kind != "text" or encoder.spec.prompt:
        return False
    sample = encoder.tokenize(list(source.items[source.sample(_ROWS_SAMPLED)]))
    return 2 * sum(tokens.marker > 0 for tokens in sample) > len(sample)


class _Search(NamedTuple):
    """Where a search starts, usually ends and stops, as shares of the encoder's depth."""

    first: float
    default: float
    last: float
    poolings: tuple[str, ...] = ("mean",)
    below: tuple[int, ...] = (4, 2, 0)  # a head reads the depths that are this far below its own


def _readouts_to_search(encoder: Encoder, titles: bool) -> tuple[tuple[Readout, ...], Readout]:
    if encoder.spec.kind == "image":
        search = _Search(2 / 3, 1, 1, ("first",), below=(1, 0))
    elif encoder.spec.prompt:
        search = _Search(1 / 3, 2 / 3, 5 / 6, ("mask", "mean"), below=(0,))
    elif encoder.checkpoint.fills_masks:  # its top layers serve the masked word, not the meaning
        search = _Search(1 / 4, 2 / 3, 5 / 6)
    else:
        search = _Search(1 / 4, 5 / 6, 1)
    poolings = (*search.poolings, "title") if titles else search.poolings
    low, default, high = (max(1, round(share * encoder.layers)) for share in search[:3])
    depths = range(high, low - 1, -((high - low) // _MAX_DEPTHS + 1))[::-1]
    readouts = tuple(
        tuple(
            Tap(depths[place - below], pooling)
            for below in search.below
            if below <= place
            for pooling in poolings
        )
        for place in range(len(depths))
    )
    return readouts, min(readouts, key=lambda readout: abs(depth_of(readout) - default))
