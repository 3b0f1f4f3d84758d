"""Recognises flows that an earlier run has learned, whatever their file is now called or has become.

Every prefix of an input's flows has a digest. Those of each `STRIDE`-th prefix and of the whole are kept,
filed under the first flow's. A later input is skipped up to the last prefix whose digest is known, so a
renamed or compressed file gives nothing and a grown one only its new flows.
"""

import os
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from detector.files.last_flows import LastFlows
from detector.files.outputs import STANDARD
from stream_features.flows import SCHEMA
from stream_features.formats import Decoded, Input, NoFlows, ReadOptions, read_flows
from stream_features.formats.digests import flow_digests

ALREADY_PROCESSED = "already_processed"
STRIDE = 1024
_LAST_FLOWS = "last flows"


class Trail(msgspec.Struct):
    """The digest of the first flows of an input that is read a little at a time."""

    key: str = ""
    count: int = 0
    digest: int = 0
    seal: int = 0  # of its mark, as it was last written from here

    def advance(self, flows: pl.DataFrame) -> np.ndarray:
        """Returns the digests that fall on a stride."""
        if flows.is_empty():
            return np.empty(0, np.uint64)
        digests = _prefix_digests(flows, self.count, np.uint64(self.digest))
        strides = _strides(digests, self.count)
        self.key = self.key or _key(digests)
        self.count, self.digest = self.count + len(digests), int(digests[-1])
        return strides


def file_mark(path: Path, found: os.stat_result) -> dict[str, bytes]:
    return {
        f"file {path.resolve().as_uri()}": f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}".encode()
    }


class Seen:
    def __init__(self, stored: Callable[[str], bytes | None]) -> None:
        self._stored = stored
        self.marks: dict[str, bytes] = {}  # to store when the run commits
        self._stamps: dict[Path, dict[str, bytes]] = {}

    def untouched(self, path: Path) -> bool:
        """Whether this very file was read to its end and has not changed since, so needs no reading."""
        if path == STANDARD or not path.is_file():
            return False
        # Taken before reading: what is appended meanwhile shows as a change.
        self._stamps[path] = file_mark(path, path.stat())
        return self.is_marked(self._stamps[path])

    def is_marked(self, marks: dict[str, bytes]) -> bool:
        return all(self.mark(key) == value for key, value in marks.items())

    def known(self, batches: Iterable[Decoded]) -> int:
        """How many of an input's first flows have been scored. It reads little further than those."""
        count = 0
        for batch in Seen(self.mark).new_flows(batches):
            count += batch.skipped.get(ALREADY_PROCESSED, 0)
            if batch.flows.height:
                break
        return count

    def extend(self, trail: Trail, flows: pl.DataFrame) -> None:
        """Marks the next flows of an input as scored."""
        if flows.is_empty():
            return
        outdated = trail.digest if trail.count % STRIDE else 0
        strides, known = trail.advance(flows), np.frombuffer(self.mark(trail.key) or b"", "<u8")
        digests = np.concatenate([known[known != outdated], strides, [np.uint64(trail.digest)]])
        self.marks[trail.key] = digests.astype("<u8").tobytes()
        trail.seal = zlib.crc32(self.marks[trail.key])

    def ends_with(self, trail: Trail) -> bool:
        """Whether nothing else has marked flows of that input since."""
        return zlib.crc32(self.mark(trail.key) or b"") == trail.seal

    def read(self, inputs: list[Input], options: ReadOptions, may_be_empty: bool) -> Iterator[Decoded]:
        """As `read_flows`, less what is known. A quiet hour in a folder of processed logs may be empty."""
        try:
            yield from self._past_overlap(read_flows(inputs, options, self.new_flows))
        except NoFlows:
            if not may_be_empty:
                raise
        # What stopped a file's reading may pass. An archive is finished when all its logs are.
        faulty = {
            each.path for each in inputs if not (each.finished or (each.problem and each.problem.foreign))
        }
        for path in {each.path for each in inputs if each.finished} - faulty:
            self.marks |= self._stamps.get(path, {})

    def _past_overlap(self, batches: Iterable[Decoded]) -> Iterator[Decoded]:
        """Less the flows with which earlier runs ended, as exports often overlap."""
        last = LastFlows(self.mark(_LAST_FLOWS) or b"")
        for batch in batches:
            if (old := last.repeats(batch.flows)).any():
                skipped = Counter(batch.skipped) + Counter({ALREADY_PROCESSED: int(old.sum())})
                batch = replace(
                    batch, flows=batch.flows.filter(~old), index=batch.index[~old], skipped=skipped
                )
            last.note(batch.flows)
            yield batch
        if stored := last.stored():
            self.marks[_LAST_FLOWS] = stored

    def new_flows(self, batches: Iterable[Decoded]) -> Iterator[Decoded]:
        """The batches of one input, with the flows that are known counted as skipped."""
        count, key, matching = 0, "", True
        known = last_two = np.empty(0, np.uint64)
        kept = []
        held = pl.DataFrame(schema=SCHEMA)  # past the last match, until the next stride settles them
        held_index = np.empty(0, np.int64)
        for batch in batches:
            if batch.flows.is_empty():
                yield batch
                continue
            digests = _prefix_digests(batch.flows, count, last_two[-1] if count else np.uint64(0))
            if not count:
                key = _key(digests)
                known = np.frombuffer(self.mark(key) or b"", "<u8")
            kept.append(_strides(digests, count))
            last_two = np.append(last_two, digests[-2:])[-2:]
            count += len(digests)
            if matching and len(known):
                flows = held.vstack(batch.flows)
                matches = np.flatnonzero(pl.Series(digests).is_in(pl.Series(known).implode()).to_numpy())
                old = held.height + int(matches[-1]) + 1 if len(matches) else 0
                flows = flows.slice(old)
                matching = flows.height < STRIDE
                held, new = (flows, flows.clear()) if matching else (flows.clear(), flows)
                index, held_index = np.split(np.append(held_index, batch.index)[old:], [new.height])
                batch = replace(
                    batch, flows=new, index=index, skipped={**batch.skipped, ALREADY_PROCESSED: old}
                )
            yield batch
        if held.height:
            yield Decoded(held, held_index)
        if count:
            known = np.frombuffer(self.mark(key) or b"", "<u8")  # a file read beside this one may have added
            # The last two: a file that was still being written may have ended in the middle of a flow.
            self.marks[key] = np.unique(np.concatenate([known, *kept, last_two])).astype("<u8").tobytes()

    def mark(self, key: str) -> bytes | None:
        return self.marks.get(key) or self._stored(key)


def _key(first_digests: np.ndarray) -> str:
    return f"flows {first_digests[0]:016x}"


def _strides(digests: np.ndarray, before: int) -> np.ndarray:
    return digests[STRIDE - 1 - before % STRIDE :: STRIDE].copy()


def _prefix_digests(flows: pl.DataFrame, before: int, carried: np.uint64) -> np.ndarray:
    return np.cumsum(flow_digests(flows, np.arange(before + 1, before + 1 + flows.height))) + carried
