"""MISP events, as a feed holds them or MISP exports them."""

import re
from collections.abc import Iterable, Iterator

import msgspec
import polars as pl
from msgspec import Raw, Struct, field

from detector.indicators.entries import BAD_JSON, NOT_FOR_DETECTION, REVOKED
from detector.indicators.values import UNSEEN
from stream_features.errors import UserError

MANIFEST = "manifest.json"

# How many of a value's parts, with | between them, are indicators.
_PARTS = {"domain|ip": 2} | dict.fromkeys(
    ("ip-src", "ip-dst", "ip-src|port", "ip-dst|port", "domain", "hostname", "hostname|port", "url"), 1
)
_CONFIDENCE = {  # of the taxonomy misp:confidence-level
    "completely-confident": "100",
    "usually-confident": "75",
    "fairly-confident": "50",
    "rarely-confident": "25",
    "unconfident": "0",
}
_MOST_TAGS = 32
_LEVEL = re.compile(r'misp:confidence-level="([\w-]+)"')
_COLUMNS = dict.fromkeys(("text", "place", "cause", "author", "labels", "confidence", "object"), pl.String)

_Row = tuple[str | None, ...]


class _Named(Struct, gc=False):
    name: str = ""


class _Attribute(Struct, gc=False):
    type: str
    value: str
    to_ids: bool = False
    deleted: bool = False
    tags: list[_Named] = field(default=[], name="Tag")


class _Group(Struct):
    """What MISP calls an object."""

    attributes: list[Raw] = field(default=[], name="Attribute")
    deleted: bool = False


class Event(_Group):
    uuid: str = ""
    info: str = ""
    creator: _Named | None = field(default=None, name="Orgc")
    tags: list[_Named] = field(default=[], name="Tag")
    groups: list[_Group] = field(default=[], name="Object")


class EventFile(Struct):
    event: Event = field(name="Event")


class _Stamped(Struct):
    timestamp: int | str = ""


_ATTRIBUTE = msgspec.json.Decoder(_Attribute, strict=False)


def read_manifest(content: bytes) -> dict[str, str]:
    """Each event's id, and when it last changed."""
    try:
        events = msgspec.json.decode(content, type=dict[str, _Stamped] | tuple[()])  # PHP's empty map is []
    except BAD_JSON as error:
        raise UserError(f"its {MANIFEST} is not that of a MISP feed: {error}") from None
    if not all(re.fullmatch(r"[0-9A-Za-z-]{1,64}", id_) for id_ in events):  # each becomes part of a path
        raise UserError(f"its {MANIFEST} names an event by something other than a UUID")
    return {id_: str(event.timestamp) for id_, event in dict(events).items()}


def entries_of_file(content: bytes, id_: str) -> pl.DataFrame:
    """Of one event of a feed."""
    try:
        event = msgspec.json.decode(content, type=EventFile, strict=False).event
    except BAD_JSON as error:
        raise UserError(f"the event {id_} is broken: {error}") from None
    event.uuid = id_
    return entries_of([event])


def entries_of(events: Iterable[Event]) -> pl.DataFrame:
    return pl.DataFrame([row for event in events for row in _rows(event)], _COLUMNS, orient="row")


def _rows(event: Event) -> Iterator[_Row]:
    place, author = f"event {event.uuid}".strip(), event.creator.name if event.creator else None
    shared = _described(event.tags[:_MOST_TAGS], event.info)
    for group in (event, *event.groups):
        for raw in group.attributes:
            try:
                attribute = _ATTRIBUTE.decode(raw)
            except BAD_JSON as error:
                yield None, place, f"a malformed attribute: {error}", None, None, None, event.uuid
                continue
            cause = None if attribute.to_ids else NOT_FOR_DETECTION
            cause = REVOKED if attribute.deleted or group.deleted else cause
            parts = _PARTS.get(attribute.type)
            tags = attribute.tags and attribute.tags[:_MOST_TAGS] + event.tags[:_MOST_TAGS]
            described = _described(tags, event.info) if tags else shared
            for text in attribute.value.split("|", 2)[: parts or 1]:
                yield text, place, cause if parts else UNSEEN, author, *described, event.uuid


def _described(tags: list[_Named], title: str) -> tuple[str, str | None]:
    """The labels, and the confidence that the first such tag gives."""
    names = list(dict.fromkeys(tag.name for tag in tags))
    levels = [_CONFIDENCE.get(level[1]) for name in names if (level := _LEVEL.fullmatch(name))]
    labels = [title[:80], *(name for name in names if not _LEVEL.fullmatch(name))]
    return ", ".join(filter(None, labels)), next(iter(levels), None)
