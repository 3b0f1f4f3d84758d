"""Reads a list of indicators in whatever form it has."""

import codecs
import re
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import msgspec
import polars as pl
import pyarrow as pa
from msgspec import Raw, Struct, field

from detector.indicators import misp, stix
from detector.indicators.entries import BAD_JSON, Listed, listed
from detector.indicators.lists import read_text
from stream_features.errors import UserError

MOST_BYTES = 1 << 30  # of a file once unpacked, or of a server's answer
MOST_LINES = 10_000_000

_PACKINGS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_JSON = re.compile(rb'\s*(\{|\[\s*["{\]])')
_DOCUMENTS = (b"%PDF-", b"PK\3\4", b"\xd0\xcf\x11\xe0", b"{\\rtf")
_PAGE = re.compile(rb"\s*<(!doctype|html|\?xml)", re.IGNORECASE)


class _Document(Struct):
    """Any of the JSON forms."""

    type: str = ""
    objects: list[Raw] | None = None
    event: misp.Event | None = field(default=None, name="Event")
    response: list[misp.EventFile] | misp.Event | None = None  # of a search for events, or for attributes


def read_indicators(path: Path, harmless: Sequence[str] = ()) -> Listed:
    """A file, which may be compressed, or the folder of a MISP feed. Raises UserError if it is no list."""
    try:
        if not path.is_dir():
            return read_content(_content(path), path.name, harmless)
        ids = misp.read_manifest(_content(path / misp.MANIFEST))
        entries = [misp.entries_of_file(_content(path / f"{id_}.json"), id_) for id_ in ids]
        return listed(pl.concat([misp.entries_of([]), *entries]), path.absolute().name)
    except (OSError, UserError) as error:
        cause = (
            f"{error.strerror}: {error.filename}" if isinstance(error, OSError) and error.filename else error
        )
        raise UserError(f"cannot read the indicators in {path}: {cause}") from None


def read_content(content: bytes, source: str, harmless: Sequence[str] = ()) -> Listed:
    content = content.removeprefix(codecs.BOM_UTF8)
    if content.startswith(_DOCUMENTS):
        raise UserError(
            "it is a PDF, an office document or a ZIP archive: save its list as CSV or plain text"
        )
    if 8 * (head := content[:4096]).count(0) > len(head):
        raise UserError("it is not text in UTF-8: save it as CSV or plain text in UTF-8")
    if _PAGE.match(content):
        raise UserError("it is a web page or XML, not a list")
    if _JSON.match(content):
        found = _read_json(content, source)
    else:
        if max(content.count(b"\n"), content.count(b"\r")) > MOST_LINES:
            raise UserError(f"it has more than {MOST_LINES:,} lines")
        found = read_text(content.decode(errors="replace"), source)
    found.require_sound(harmless)
    return found


def _content(path: Path) -> bytes:
    with path.open("rb") as file:
        return unpacked(file, path.suffix)


def unpacked(file: BinaryIO, suffix: str) -> bytes:
    packing = _PACKINGS.get(suffix.lower())
    try:
        content = (pa.CompressedInputStream(file, packing) if packing else file).read(MOST_BYTES + 1)
    except OSError as error:
        raise UserError(str(error)) from None
    if len(content) > MOST_BYTES:
        raise UserError(f"it holds more than {MOST_BYTES >> 20:,} MB")
    return content


def _read_json(content: bytes, source: str) -> Listed:
    try:
        document = msgspec.json.decode(content, type=_Document | list[Raw], strict=False)
        if isinstance(document, list):
            return _read_array(content, document, source)
        if document.objects is not None or document.type:
            objects = [Raw(content)] if document.objects is None else document.objects
            return stix.read_objects(stix.objects_of(objects), source)
        if isinstance(document.response, list):
            return listed(misp.entries_of(file.event for file in document.response), source)
        if event := document.event or document.response:
            return listed(misp.entries_of([event]), source)
    except BAD_JSON as error:
        raise UserError(f"its JSON is broken: {error}") from None
    raise UserError(
        "it is JSON, but neither a STIX bundle nor a MISP event. For a MISP feed, give its folder"
    )


def _read_array(content: bytes, items: list[Raw], source: str) -> Listed:
    if not items or bytes(items[0]).startswith(b'"'):
        return read_text("\n".join(msgspec.json.decode(content, type=list[str])), source)
    if msgspec.json.decode(items[0], type=_Document).event:
        files = msgspec.json.decode(content, type=list[misp.EventFile], strict=False)
        return listed(misp.entries_of(file.event for file in files), source)
    return stix.read_objects(stix.objects_of(items), source)
