"""What a file's place says about its sensor."""

import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import PurePath

from stream_features.formats.limits import MAX_TEXT_BYTES

_ARCHIVE_SUFFIX = re.compile(r"\.(zip|tgz|tar(\.\w+)?)$")
_DATE = re.compile(r"[-_.]?(19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d([-_.T]?\d\d([-_.:]?\d\d){0,2}Z?)?")
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# Folders that logs are rotated into: 2026/03/02, 2026-03, Azure's y=2026, 9-march, and Zeek's `current`.
_PERIOD = re.compile(
    rf"([ymdh]=|dt=|date=|(year|month|week|day|hour)[=_-]?)?[\d_-]*|[\d_-]*({_MONTHS})[a-z]{{0,6}}[\d_-]+"
    rf"|[\d_-]+({_MONTHS})[a-z]*|current|archive",
    re.IGNORECASE,
)


def sensors_of(files: Sequence[PurePath]) -> list[str | None]:
    """For each file, the folders that tell it from the others. A folder that is a date tells nothing.

    >>> sensors_of([PurePath("/logs/dmz/2026-03-02/conn.log"), PurePath("/logs/core/current/conn.log")])
    ['dmz', 'core']
    >>> sensors_of([PurePath("/logs/2026-03-02/conn.log"), PurePath("/logs/current/conn.log")])
    [None, None]
    """
    folders = {folder: _lasting(folder) for folder in {file.parent for file in files}}
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*folders.values(), strict=False))))
    names = {
        folder: "/".join(parts[shared:]).encode(errors="replace")[-MAX_TEXT_BYTES:].decode(errors="ignore")
        for folder, parts in folders.items()
    }
    return [names[file.parent] or None for file in files]


def _lasting(folder: PurePath) -> list[str]:
    parts = (_DATE.sub("", _ARCHIVE_SUFFIX.sub("", part)) for part in folder.parts)
    return [part for part in parts if not _PERIOD.fullmatch(part)]
