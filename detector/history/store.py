"""Writes totals into a folder, within the limits of age and of disk."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from detector.config.history import HistorySettings
from detector.disk import make_folder, sync_folder, write_durably
from detector.history import files
from detector.history.files import Index, Part
from detector.history.totals import DAY, Totals, added_up, completed
from stream_features.errors import UserError

PART_ROWS = 2**19  # the most in one part


def rows_within(memory_mb: int) -> int:
    """For a part whose writing takes a fifth of that memory at most, at 750 bytes a row."""
    return min(PART_ROWS, 128 << memory_mb.bit_length())


class Store:
    """The one writer of a folder. Its owner saves what `prepare` gives, and then calls `sweep`.

    Until then readers, and a successor after a crash, go by the index that was saved before.
    A call that fails for a full disk loses nothing: the next one goes on from there.
    """

    def __init__(
        self, folder: Path, settings: HistorySettings, index: Index, most: int | None = None
    ) -> None:
        self.index, self._most = index, most or PART_ROWS  # rows in a part
        self._folder, self._settings = folder, settings
        self._unwritten: list[tuple[int, pl.DataFrame]] = []  # with their day
        with self._explained():
            make_folder(folder, shared_like_parent=True)
        self.sweep()

    def add(self, lots: Iterable[Totals]) -> None:
        index, before = self.index, self.index.aged // DAY
        for lot in lots:
            index.advance(lot)
            days = lot.rows["first"] // DAY
            for day in (distinct := days.unique().sort()):
                own = completed(lot.rows if len(distinct) == 1 else lot.rows.filter(days == day))
                self._unwritten += [(day, some) for some in own.iter_slices(self._most)]
        with self._explained():
            index.drop_missing(self._folder)
            while self._unwritten:
                self._write(*self._unwritten[0])
                del self._unwritten[0]
            self._make_room(0)
            if before != index.aged // DAY:
                for day in sorted({part.day for part in index.parts if part.day < index.aged // DAY}):
                    self._gather(day)

    def prepare(self) -> bytes:
        """The index, once all that it names would survive a power cut."""
        with self._explained():
            sync_folder(self._folder)
        return self.index.encode()

    def sweep(self) -> None:
        """Deletes the files that the index, now that it is saved, does not name."""
        folder = self._folder
        self._saved, self._replaced = set(self.index.parts), list[Part]()
        named = {path for part in self._saved for path in (part.totals(folder), part.keys(folder))}
        with self._explained():
            for path in set(folder.glob(files.PATTERN)) - named:
                path.unlink()

    def _write(self, day: int, rows: pl.DataFrame) -> None:
        """Takes in the day's last parts while they are not much larger, so a day has few."""
        if day < self._oldest_day:
            self.index.cut_at((day + 1) * DAY)
            return
        count, merged = rows.height, []
        for part in reversed([part for part in self.index.parts if part.day == day]):
            if part.rows > 2 * count or part.rows + count > self._most:
                break
            merged.append(part)
            count += part.rows
        self._replace(day, merged, rows)

    def _gather(self, day: int) -> None:
        """Makes one part of the small ones that a day has left."""
        count, merged = 0, []
        for part in reversed([part for part in self.index.parts if part.day == day]):
            if part.rows + count <= self._most:
                merged.append(part)
                count += part.rows
        if len(merged) > 1:
            self._replace(day, merged)

    def _replace(self, day: int, merged: list[Part], *fresh: pl.DataFrame) -> None:
        folder, index = self._folder, self.index
        # A damaged part stays as it is, for a search to report. It must not stop detection.
        sound = {old: rows for old in merged if (rows := files.unpack(old, folder)) is not None}
        if not (frames := [*sound.values(), *fresh]):
            return
        merged = list(sound)
        part, totals, keys = files.pack(added_up(pl.concat(frames)) if merged else frames[0], day)
        self._make_room(part.size, merged)
        try:
            write_durably(part.totals(folder), totals)
            write_durably(part.keys(folder), keys)
        except OSError:
            self._delete(part)
            raise
        index.parts = sorted([*(kept for kept in index.parts if kept not in merged), part], key=_day)
        for old in merged:
            if old in self._saved:
                self._replaced.append(old)
            else:
                self._delete(old)

    @property
    def _oldest_day(self) -> int:
        return self.index.aged // DAY - self._settings.days

    def _make_room(self, size: int, spared: Iterable[Part] = ()) -> None:
        """Deletes at once, so that the limit holds at every moment. Readers expect files to be gone."""
        index = self.index
        room = (self._settings.disk_mb << 20) - sum(part.size for part in index.parts + self._replaced)
        for part in [part for part in index.parts if part not in spared]:
            if room >= size and part.day >= self._oldest_day:
                break
            index.drop(part)
            self._delete(part)
            room += part.size

    def _delete(self, part: Part) -> None:
        part.totals(self._folder).unlink(missing_ok=True)
        part.keys(self._folder).unlink(missing_ok=True)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(f"cannot write the history in {self._folder}: {error.strerror}") from None


def _day(part: Part) -> int:
    return part.day
