"""The frame of indicators that every reader makes, and its account of what it left out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
import polars as pl

from detector.indicators.values import KIND, UNREADABLE, UNSEEN, classify
from stream_features.errors import UserError
from stream_features.flows import SECOND

MOST_INDICATORS = 5_000_000  # from one source

SCHEMA = pl.Schema(
    {  # type: ignore[arg-type]
        "value": pl.String,  # in canonical spelling. A domain stands for the names under it too
        "kind": KIND,
        # The first address as in a flow batch, and how many of its 128 bits count. Null for a domain.
        "hi": pl.UInt64,
        "lo": pl.UInt64,
        "prefix": pl.UInt8,
        "source": pl.String,
        # Null where the source does not say.
        "labels": pl.String,  # with ", " between them
        "confidence": pl.UInt8,  # 0 to 100
        "valid_from": pl.Int64,  # microseconds since 1970
        "valid_until": pl.Int64,  # the first moment at which it no longer holds
        "object": pl.String,  # the id of its STIX object or MISP event, by which a feed replaces it
    }
)
PROBLEMS = pl.Schema({"place": pl.String, "cause": pl.String, "text": pl.String})
# What a reader hands to `listed`, all as text. `place` is a line's number or an object's id.
ENTRY = ("text", "place", "cause", "author", "labels", "confidence", "valid_from", "valid_until", "object")

# What decoding may raise, even of a `Raw` part of a document that has passed: its text was not looked at.
BAD_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

REVOKED = "revoked, deleted or marked as benign"
NOT_FOR_DETECTION = "not marked for detection (to_ids)"
_ON_PURPOSE = (UNSEEN, REVOKED, NOT_FOR_DETECTION)
_POPULAR = "a popular domain, which many hosts may use"
_BAD_TIME = "its validity is not written as 2027-01-31 or 2027-01-31T12:00:00Z, so it holds at all times"
_BAD_CONFIDENCE = "its confidence is not 0 to 100, low, medium or high"
_KEPT = (_POPULAR, _BAD_TIME, _BAD_CONFIDENCE)

_CONFIDENCE = {"none": "0", "low": "15", "med": "50", "medium": "50", "high": "85"}  # as STIX 2.1 maps them
# The first is STIX's. Times that name no zone are UTC.
_TIMES = (*(f"%Y-%m-%dT%H:%M{rest}" for rest in (":%S%.fZ", ":%S%.f", ":%S%.f%#z", "")), "%Y-%m-%d")


@dataclass(frozen=True)
class Listed:
    """What one source holds."""

    frame: pl.DataFrame = field(default_factory=SCHEMA.to_frame)
    problems: pl.DataFrame = field(default_factory=PROBLEMS.to_frame)

    def notes(self) -> list[str]:
        """One line for each cause, with its first example."""
        causes = self.problems.group_by("cause", maintain_order=True).agg(pl.len(), pl.first("place", "text"))
        return [
            f"{'kept' if cause in _KEPT else 'left out'} {count:,}: {cause}"
            f" ({'first at ' * (count > 1)}{place}{f': {text}' if text else ''})"
            for cause, count, place, text in causes.iter_rows()
        ]

    def require_sound(self, harmless: Sequence[str] = ()) -> None:
        """A list may be empty. One with only bad lines, for no `harmless` cause, is some other file."""
        causes = self.problems["cause"]
        # Among enough junk, some line looks like a hash or an e-mail address.
        meant = causes.is_in([*_ON_PURPOSE, *harmless]).sum()
        if self.frame.is_empty() and 4 * meant <= (causes == UNREADABLE).sum():
            for note in self.notes()[:1]:
                raise UserError(f"it holds no indicator; {note}")


def listed(entries: pl.DataFrame, source: str) -> Listed:
    """`entries` has some of the ENTRY columns. One that has a `cause` is left out for it."""
    entries = entries.with_columns(pl.lit(None, pl.String).alias(n) for n in ENTRY if n not in entries)
    if "kind" not in entries:
        found = classify(entries["text"])
        entries = entries.with_columns(found.with_columns(cause=pl.coalesce(entries["cause"], "cause")))
    source = source.encode(errors="replace").decode()  # a file's name need not be UTF-8
    author = _tidy(pl.col("author"), 40)
    entries = entries.with_columns(
        source=pl.concat_str(_tidy(pl.lit(source), 60), "(" + author + ")", separator=" ", ignore_nulls=True),
        labels=_tidy(pl.col("labels"), 200),
        rating=_confidence(pl.col("confidence")),
        start=_moments(entries["valid_from"], day_ends=False),
        end=_moments(entries["valid_until"], day_ends=True),
    )
    good = entries.filter(pl.col("cause").is_null())
    require_few(good.height)
    remark = (
        pl.when(_is_unread("valid_from", "start") | _is_unread("valid_until", "end"))
        .then(pl.lit(_BAD_TIME))
        .when(_is_unread("confidence", "rating"))
        .then(pl.lit(_BAD_CONFIDENCE))
        .when("popular")
        .then(pl.lit(_POPULAR))
    )
    problems = entries.select("place", pl.coalesce("cause", remark), "text").drop_nulls("cause")
    place = pl.format("line {}", "place") if entries["place"].dtype.is_integer() else pl.col("place")
    return Listed(
        good.with_columns(confidence="rating", valid_from="start", valid_until="end")
        .select(SCHEMA.names())
        .cast(SCHEMA),
        problems.with_columns(place=_tidy(place, 60), text=_tidy(pl.col("text"), 80)),
    )


def require_few(count: int) -> None:
    if count > MOST_INDICATORS:
        raise UserError(f"it holds more than {MOST_INDICATORS:,} indicators")


def _is_unread(given: str, read: str) -> pl.Expr:
    return pl.col(given).is_not_null() & pl.col(read).is_null()


def _tidy(text: pl.Expr, length: int) -> pl.Expr:
    """Short, on one line, and with nothing that steers a terminal or the direction of writing."""
    shown = text.str.head(length).str.replace_all(r"[\p{C}\p{Zl}\p{Zp}]+", " ").str.strip_chars(" ,")
    return pl.when(shown != "").then(shown)


def _confidence(text: pl.Expr) -> pl.Expr:
    text = text.str.to_lowercase().str.strip_suffix("%").str.replace(",", ".", literal=True)
    number = text.replace(_CONFIDENCE).str.strip_chars().cast(pl.Float64, strict=False)
    number = (
        pl.when(text.str.contains(".", literal=True) & (number <= 1)).then(100 * number).otherwise(number)
    )
    return pl.when(number.is_between(0, 100)).then(number.round())


def _moments(texts: pl.Series, day_ends: bool) -> pl.Series:
    # With dots the day comes first, wherever they are used. With slashes nobody can tell.
    texts = texts.str.replace(r"^(\d\d?)\.(\d\d?)\.(\d{4})\b", "$3-$2-$1")
    moments = pl.repeat(None, len(texts), dtype=pl.Int64, eager=True)
    unread = texts.str.contains(r"^[0-9]{4}[-/]").arg_true()
    for spelling in _TIMES:
        if unread.is_empty():
            break
        text = texts.gather(unread)
        if spelling != _TIMES[0]:
            text = text.str.replace(r"(?i)\s*(z|utc|gmt)$", "").str.replace(" ", "T", literal=True)
            text = text.str.replace_all("/", "-", literal=True)
        read = text.str.to_datetime(spelling, time_unit="us", strict=False, cache=False).dt.epoch("us")
        moments.scatter(unread, read + 86400 * SECOND * (day_ends and "T" not in spelling))
        unread = unread.filter(read.is_null())
    return moments
