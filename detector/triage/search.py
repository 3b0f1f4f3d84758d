"""What an analyst can ask of the queue, and the order in which it answers."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from detector.config.detection import Expiry
from detector.records.incident import Incident, Severity
from detector.triage.pivots import is_roll_up
from detector.triage.units import parse_time
from stream_features.errors import UserError

SEVERITIES: tuple[Severity, ...] = get_args(Severity)
Model = TypeVar("Model", bound=BaseModel)
StatusFilter = Literal["active", "open", "closed", "acknowledged", "threat", "expected", "suppressed", "all"]


def _zoned(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


class Search(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    q: str = Field(default="", max_length=200)
    """Words that must all match: an address or a network (of the host or a peer), a service, or text."""
    status: StatusFilter = "active"
    """By default, everything but the suppressed and the expected."""
    severity: Severity = "low"
    """This or worse."""
    since: Annotated[datetime, BeforeValidator(parse_time), AfterValidator(_zoned)] | None = None
    until: Annotated[Expiry, BeforeValidator(parse_time)] | None = None
    sort: Literal["rank", "newest"] = "rank"
    limit: int = Field(default=50, ge=1, le=1000)
    offset: int = Field(default=0, ge=0, le=10**9)


def validated(model: type[Model], fields: Mapping[str, Any]) -> Model:
    """A field left empty, as forms send it, counts as not given."""
    try:
        return model.model_validate(
            {name: value for name, value in fields.items() if value not in ("", None)}
        )
    except ValidationError as error:
        problems = (
            ": ".join([*map(str, problem["loc"]), problem["msg"].removeprefix("Value error, ")])
            for problem in error.errors()
        )
        raise UserError("; ".join(problems)) from None


def rank(incident: Incident, live: bool = True) -> float:
    """Higher comes first: what still needs an answer, then what is open, then severity, then score."""
    if incident.status == "suppressed" or incident.verdict == "expected":
        tier = 0
    elif live and incident.status == "open" and not is_roll_up(incident):  # which never closes
        tier = 3 if incident.verdict == "acknowledged" else 4
    else:
        tier = 1 if incident.verdict else 2
    return (
        tier * len(SEVERITIES) + SEVERITIES.index(incident.severity) + incident.score / (1 + incident.score)
    )
