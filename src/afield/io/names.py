"""Column names that say what a column holds."""

FEATURES_BY = "features_by"  # beside features: the options that made them
STANDARD = frozenset({"text", "text_pair", "image", "label", "domain", "features", "split"})
TEXT = frozenset(
    {"body", "comment", "comments", "content", "description", "document", "feedback", "message"}
    | {"question", "review", "reviews", "sentence", "sentences", "texts", "tweet", "utterance"}
)
PAIRS = (("premise", "hypothesis"), ("sentence1", "sentence2"), ("question1", "question2"))
LABEL = frozenset({"class", "gold_label", "intent", "labels", "sentiment", "target"})
# Where a row comes from. Such a column is suggested as the domain.
ORIGIN = frozenset(
    {"airline", "brand", "camera", "channel", "city", "company", "country", "dataset", "language"}
    | {"location", "market", "platform", "product", "publisher", "region", "shop", "site"}
    | {"source", "store"}
)
HEADING = frozenset({"headline", "subject", "summary", "title"})  # may belong with the text
SPLITS = frozenset({"dev", "test", "train", "val", "valid", "validation"})
# Never taken for the text or the label unless the user says so.
BOOKKEEPING = frozenset(
    {"afield_confidence", "afield_prediction", "confidence", "date", "id", "idx", "index"}
    | {"prediction", "split"}
)
FAMILIAR = STANDARD.union(TEXT, LABEL, *PAIRS, {"category", "file", "filename", "id", "path"})


def name_key(name: str) -> str:
    """Return the text by which column names match: "Text Pair " is "text_pair"."""
    return "_".join(name.casefold().replace("-", " ").split())
