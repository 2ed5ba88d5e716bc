"""Column names that say what a column holds."""

import re
from collections.abc import Iterable

SOURCE_FILE = "source_file"  # in the output of several files: where a row came from
FEATURES_BY = "features_by"  # beside features: the options that made them
STANDARD = frozenset({"text", "text_pair", "image", "label", "domain", "features", "split"})
TEXT = frozenset(
    {"body", "comment", "comments", "content", "description", "document", "feedback", "message"}
    | {"question", "review", "reviews", "sentence", "sentences", "texts", "tweet", "utterance"}
)
PAIRS = (("premise", "hypothesis"), ("sentence1", "sentence2"), ("question1", "question2"))
LABEL = frozenset({"class", "gold_label", "intent", "labels", "sentiment", "target"})
TAGS = frozenset({"accept", "cats", "choice", "choices", "tags", "taxonomy"})  # if no other is
# Where a row comes from. Such a column is suggested as the domain.
ORIGIN = frozenset(
    {"airline", "brand", "camera", "channel", "city", "company", "country", "dataset", "language"}
    | {"location", "market", "platform", "product", "publisher", "region", "shop", "site"}
    | {"source", "store", "year"}
)
HEADING = frozenset({"headline", "subject", "summary", "title"})  # may belong with the text
SPLITS = frozenset(
    {"dev", "eval", "holdout", "test", "testing", "train", "training", "val", "valid", "validation"}
)
ALL_SPLITS = "all"
# Never taken for the text or the label unless the user says so.
BOOKKEEPING = frozenset(
    {"afield_confidence", "afield_prediction", "confidence", "date", "id", "idx", "index"}
    | {"prediction", "split", "key", "unknown", SOURCE_FILE}
    | {"annotator", "drafts", "file_upload", "predictions", "suggestion", "suggestions", "uuid"}
    | {"year"}
)
_WRAPPERS = re.compile(r"(\.(responses|value))+$")
FAMILIAR = STANDARD.union(TEXT, LABEL, *PAIRS, {"category", "file", "filename", "id", "path"})


def name_key(name: str) -> str:
    """Return the text by which column names match: "Text Pair " is "text_pair"."""
    return "_".join(name.casefold().replace("-", " ").split())


def leaf_key(name: str) -> str:
    """Return the `name_key` of a path's last step: "text" for "data.Text" and "text.value"."""
    return name_key(_WRAPPERS.sub("", name).rpartition(".")[2])


def unused_name(name: str, columns: Iterable[str]) -> str:
    """Return a name for a column that we add: with the prefix `afield_` if the table has it."""
    taken = set(map(name_key, columns))
    while name_key(name) in taken:
        name = f"afield_{name}"
    return name


def split_word(name: str) -> str | None:
    """Return the split that a folder or a value names, as "seg_train" and "Test2" do."""
    return next((word for word in re.findall("[a-z]+", name.lower()) if word in SPLITS), None)
