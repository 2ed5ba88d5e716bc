"""The bodies of requests and answers, which the OpenAPI page shows."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, create_model

from afield.deploy.server.limits import MAX_DOMAIN_CHARACTERS
from afield.io.inputs import Kind

_EXAMPLES: dict[Kind, Any] = {
    "text": "It broke on the second day.",
    "pair": ["A man is riding a bicycle.", "Nobody is outside."],
    "image": "an image file in base64",
}


class Question(BaseModel):
    """Some inputs, and perhaps the domain that they come from."""

    model_config = ConfigDict(strict=True, extra="forbid")

    inputs: list[Any]
    domain: str | None = Field(
        None,
        min_length=1,
        max_length=MAX_DOMAIN_CHARACTERS,
        pattern=r"^[^\x00-\x1f\x7f]*$",
        description="Answer with this domain's correction, and learn from these inputs.",
    )


def question_for(kind: Kind, width: int, rows: int) -> type[Question]:
    """What a model of this kind takes. `width` is the length of a row of features."""
    items: dict[Kind, Any] = {
        "text": str,
        "pair": Annotated[list[str | None], Field(min_length=2, max_length=2, fail_fast=True)],
        "image": str,
        "features": Annotated[
            list[FiniteFloat], Field(min_length=width, max_length=width, fail_fast=True)
        ],
    }
    example = _EXAMPLES.get(kind, [0.0] * width)
    inputs = Field(max_length=rows, fail_fast=True, examples=[[example]])
    item = items[kind] | None
    return create_model("Question", __base__=Question, inputs=(list[item], inputs))  # type: ignore[valid-type]


class Prediction(BaseModel):
    """One input's answer. All of it is null where the input is null or blank."""

    label: str | bool | int | float | None
    confidence: float | None
    probabilities: dict[str, float] | None


class Predictions(BaseModel):
    """An answer for each input, in order."""

    predictions: list[Prediction]


class DomainSummary(BaseModel):
    """What the server has learnt of a domain."""

    domain: str
    metric_label: str = Field(description="What /metrics calls it.")
    rows: int = Field(description="How many inputs it has had since it began or was reset.")
    drift: float = Field(description="How far its recent rows lie from the source, in deviations.")
    class_shares: dict[str, float]
    half_life: float | None


class DomainList(BaseModel):
    """Every domain that has a correction."""

    domains: list[DomainSummary]


class Problem(BaseModel):
    """Why a request was refused, and what to do."""

    detail: str
