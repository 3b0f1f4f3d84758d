"""Messages, such as Kafka's. What becomes of one never depends on its neighbours."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from stream_features.formats.decoded import Decoded, Rejection, Tally, excerpt, join
from stream_features.formats.json_records import read_json
from stream_features.formats.limits import MAX_MESSAGE_BYTES, most_records
from stream_features.formats.options import ReadOptions
from stream_features.formats.spans import PADDING, Spans, split_lines
from stream_features.formats.tables import COMMENT, bare_layouts

_BATCH_BYTES = 32 << 20
_OPENS_JSON = np.isin(np.arange(256), list(b"{["))
_BOM = "\ufeff".encode()


class MessageDecoder:
    """Decodes messages that each hold one or more JSON records, or rows with no header."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._layouts = [layout for layout in bare_layouts(options) if not layout.lacks()]

    def decode(self, values: Sequence[bytes | None], ids: pl.Series) -> Decoded:
        """A message's first record has its id, and later ones that id with #2, #3 and so on.

        A message is rejected at most once, for its first bad record. Its good records are still flows.
        """
        return self._decode(values, ids, 0)

    def _decode(self, values: Sequence[bytes | None], ids: pl.Series, first: int) -> Decoded:
        messages: Sequence[bytes] = [value or b"" for value in values] if None in values else values  # type: ignore[assignment]
        sizes = np.fromiter(map(len, messages), np.int64, len(messages))
        total = int(sizes.sum())
        if total > _BATCH_BYTES and len(messages) > 1:
            half = len(messages) // 2
            return join(
                [self._decode(messages[:half], ids, first), self._decode(messages[half:], ids, first + half)]
            )

        ends = ((sizes + 1).cumsum() - 1).astype(np.int32)
        segments = Spans(b"\n".join([*messages, PADDING]), ends - sizes.astype(np.int32), ends)
        is_json = _OPENS_JSON[segments.text[segments.begins]] & (sizes <= MAX_MESSAGE_BYTES)
        tally = Tally()
        texts = self._sort_out(messages, segments, is_json) if not is_json.all() else []
        origins = np.flatnonzero(is_json)
        if len(origins):
            origins = origins[read_json(segments.take(origins), self._options, tally)]
        if texts:
            origins = np.concatenate([origins, self._read_text(messages, texts, len(origins), tally)])
        earliest = {origins[each.record]: each for each in sorted(tally.rejections, reverse=True)}
        tally.rejections = list(earliest.values())
        decoded = tally.decoded(first + origins, ids.gather)
        decoded.bytes_read = total
        return decoded

    def _sort_out(self, messages: Sequence[bytes], segments: Spans, is_json: np.ndarray) -> list[int]:
        """Find the JSON that starts with blanks or a byte order mark. Returns the other messages."""
        others = []
        for number in np.flatnonzero(~is_json).tolist():
            message = messages[number]
            content = message.removeprefix(_BOM).lstrip() if len(message) <= MAX_MESSAGE_BYTES else b""
            if content[:1] in (b"{", b"["):
                is_json[number] = True
                segments.begins[number] += len(message) - len(content)
            else:
                others.append(number)
        return others

    def _read_text(
        self, messages: Sequence[bytes], numbers: list[int], first: int, tally: Tally
    ) -> np.ndarray:
        """Read messages as rows, numbering their records from `first`. Returns each record's message."""
        texts, refusals = [], {}
        for number in numbers:
            message = messages[number]
            if len(message) > MAX_MESSAGE_BYTES:
                refusals[number] = "too_large", f"{len(message):,} bytes; the limit is {MAX_MESSAGE_BYTES:,}"
            elif not message.strip():
                refusals[number] = "empty", "the message has no content"
            elif message.count(b"\n") > most_records(len(message)):
                refusals[number] = "malformed", f"lines too short to be flows: {excerpt(message)}"
            texts.append(b"" if number in refusals else message.removeprefix(_BOM).strip(b"\r\n"))
        origins = np.repeat(numbers, [text.count(b"\n") + 1 for text in texts])
        rows = split_lines(b"\n".join([*texts, PADDING]))
        records = first + np.arange(rows.size)

        comments = rows.text[rows.begins] == ord("#")
        for row in np.flatnonzero(comments).tolist():
            comments[row] = COMMENT.match(rows.raw(row)) is not None
        tally.skip(comments.sum(), "header")
        unread = np.flatnonzero(~comments)
        for layout in self._layouts:
            if not len(unread):
                break
            _, widths, filled = layout.scan(rows.take(unread))
            fitting = layout.fits(widths) & (filled > 0)
            if fitting.any():
                layout.read(rows.take(unread[fitting]), records[unread[fitting]], self._options, tally)
                unread = unread[~fitting]
        for row in unread.tolist():
            unknown = "malformed", f"neither JSON nor a row of a known format: {excerpt(rows.raw(row))}"
            tally.rejections.append(Rejection(first + row, *refusals.get(int(origins[row]), unknown)))
        return origins


def warm_up() -> None:
    """Compile or load every kernel, so that no message has to wait for one."""
    record = b'[{"ts":"2024-01-01T00:00:00Z","host":"::1","peer":"::2","proto":"tcp","uid":"a"}]'
    MessageDecoder(ReadOptions()).decode([record, b"a row"], pl.Series(["1", "2"]))
