"""Messages, such as Kafka's. What becomes of one never depends on its neighbours."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from stream_features.formats.decoded import Decoded, Tally, join
from stream_features.formats.envelopes import read_envelopes, which_are_envelopes
from stream_features.formats.ids import numbered
from stream_features.formats.json_records import read_json
from stream_features.formats.limits import MAX_MESSAGE_BYTES, most_records
from stream_features.formats.mixed import read_by_width, read_kinds, rejecting, skipping
from stream_features.formats.options import ReadOptions
from stream_features.formats.spans import PADDING, Spans, split_lines, within
from stream_features.formats.syslog import read_syslog
from stream_features.formats.tables import COMMENT, bare_layouts

_BATCH_BYTES = 32 << 20
_OPENS_JSON = np.isin(np.arange(256), list(b"{["))
_PLAIN_START = np.isin(np.arange(256), range(33, 128))  # no blank, and no byte order mark
_BOM = "\ufeff".encode()


class MessageDecoder:
    """Decodes messages that each hold JSON records, rows with no header, syslog lines or protobuf."""

    def __init__(self, options: ReadOptions) -> None:
        from stream_features.formats import protobuf  # its kernel would slow the start of a file run

        self._options, self._protobuf = options, protobuf
        self._layouts = [layout for layout in bare_layouts(options) if not layout.lacks()]

    def decode(self, values: Sequence[bytes | None] | pa.LargeBinaryArray, ids: pl.Series) -> Decoded:
        """A message's first record has its id, and later ones that id with #2, #3 and so on.

        A message is rejected at most once, for its first bad record. Its good records are still flows.
        """
        return self._decode(pa.array(values, pa.large_binary()), ids, 0)

    def _decode(self, messages: pa.LargeBinaryArray, ids: pl.Series, first: int) -> Decoded:
        import pyarrow.compute as pc  # slow to import, and a file run does without

        sizes = pc.binary_length(messages).fill_null(0).to_numpy()
        total = int(sizes.sum())
        if total > _BATCH_BYTES and len(messages) > 1:
            half = len(messages) // 2
            return join(
                [self._decode(messages[:half], ids, first), self._decode(messages[half:], ids, first + half)]
            )

        ends = ((sizes + 1).cumsum() - 1).astype(np.int32)
        nothing, newline = pa.array([b"", b"\n"], pa.large_binary())
        lines = pc.binary_join_element_wise(messages, nothing, newline, null_handling="replace")
        segments = Spans(
            b"".join([lines.buffers()[2][: total + len(sizes)], PADDING]), ends - sizes.astype(np.int32), ends
        )
        is_protobuf = self._protobuf.which_are_protobuf(segments)
        unusual = ~_PLAIN_START[segments.text[segments.begins]] & ~is_protobuf
        for number in np.flatnonzero(unusual & (sizes <= MAX_MESSAGE_BYTES)).tolist():
            content = segments.raw(number).removeprefix(_BOM)
            opens_json = content.lstrip()[:1] in (b"{", b"[", b"")
            segments.begins[number] = ends[number] - len(content.lstrip() if opens_json else content)
        too_large, empty = sizes > MAX_MESSAGE_BYTES, segments.begins == ends
        is_protobuf &= ~too_large & ~empty
        others = ~too_large & ~empty & ~is_protobuf
        is_json = others & _OPENS_JSON[segments.text[segments.begins]]
        is_envelope = which_are_envelopes(segments, is_json)
        kinds = (
            (is_json & ~is_envelope, read_json),
            (is_envelope, read_envelopes),
            (is_protobuf, self._protobuf.read_protobuf),
            (others & ~is_json, self._read_text),
            (too_large, rejecting("too_large", f"a message may have {MAX_MESSAGE_BYTES:,} bytes")),
            (empty, rejecting("empty", "the message has no content")),
        )
        tally = Tally()
        origins = read_kinds(segments, kinds, self._options, tally)
        earliest = {origins[each.record]: each for each in sorted(tally.rejections, reverse=True)}
        tally.rejections = list(earliest.values())
        decoded = tally.decoded(first + origins, ids.gather)
        decoded.bytes_read = total
        return decoded

    def _read_text(self, messages: Spans, options: ReadOptions, tally: Tally) -> np.ndarray:
        origins = within(split_lines(messages.data), messages)[1]
        scraps = np.bincount(origins, minlength=messages.size) > most_records(messages.ends - messages.begins)
        kinds = (~scraps, self._read_lines), (scraps, rejecting("malformed", "lines too short to be flows"))
        return read_kinds(messages, kinds, options, tally)

    def _read_lines(self, messages: Spans, options: ReadOptions, tally: Tally) -> np.ndarray:
        lines, origins = within(split_lines(messages.data), messages)
        firsts = lines.text[lines.begins]
        comments = firsts == ord("#")
        for row in np.flatnonzero(comments).tolist():
            comments[row] = COMMENT.match(lines.raw(row)) is not None
        blank = (firsts == ord("\r")) & (lines.ends - lines.begins == 1)
        read = partial(read_syslog, read_others=partial(read_by_width, self._layouts))
        kinds = (comments, skipping("header")), (~comments & ~blank, read)
        return origins[read_kinds(lines, kinds, options, tally)]


def warm_up() -> None:
    """Compile or load every kernel, so that no message has to wait for one."""
    record = b'[{"ts":"2024-01-01T00:00:00Z","host":"::1","peer":"::2","proto":"tcp","uid":"a"}]'
    messages = [record, b"a row", b"logid=0000000013", b"\x08\x01"]
    MessageDecoder(ReadOptions()).decode(messages, numbered("", np.arange(len(messages))))
