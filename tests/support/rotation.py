"""Sensors that write their logs in pieces, and rotate them as the real ones do."""

import gzip
import os
import shutil
from itertools import count


class Writer:
    """`write` takes whole records, and may leave the last one half written until the next call."""

    def __init__(self, folder, header=b""):
        self.folder, self.header = folder, header
        self.followed = folder
        self._numbers, self._rest = count(10), b""
        folder.mkdir(parents=True)

    def write(self, records, cut=0):
        text = self._rest + b"".join(records)
        if not (self.path.exists() and self.path.stat().st_size):
            text = self.header + text
        with self.path.open("ab") as file:
            file.write(text[: len(text) - cut])
        self._rest = text[len(text) - cut :]

    def rotate(self):
        """Yields after each step, as a reader may look at any of them."""
        if self.path.exists():
            self.write([])
            yield from self._rotate(next(self._numbers))

    def _compress(self, plain, packed):
        content = gzip.compress(plain.read_bytes(), 1)
        for part in (content[: len(content) // 2], content):
            packed.write_bytes(part)
            yield
        plain.unlink()
        yield


class Zeek(Writer):
    def __init__(self, folder, header=b""):
        super().__init__(folder, header)
        self.path, self.followed = folder / "spool" / "conn.log", folder / "logs"
        self.path.parent.mkdir()
        (self.followed / "2026-03-03").mkdir(parents=True)
        (self.followed / "current").symlink_to(self.path.parent)
        (self.path.parent / "stdout.log").write_text("max memory size (kbytes, -m) unlimited\n")

    def _rotate(self, number):
        with self.path.open("ab") as file:
            file.write(b"#close\t2026-03-03-10-00-00\n" * bool(self.header))
        moved = self.path.rename(self.path.with_name(f"conn.2026-03-03-{number}-00-00.log"))
        yield
        yield from self._compress(moved, self.folder / "logs" / "2026-03-03" / f"conn.{number}:00:00.log.gz")


class ZeekCurrent(Zeek):
    def __init__(self, folder, header=b""):
        super().__init__(folder, header)
        self.followed = self.followed / "current" / "conn.log"


class Renaming(Writer):
    """logrotate, with `compress` and `delaycompress`."""

    def __init__(self, folder, header=b""):
        super().__init__(folder, header)
        self.path = self.followed = folder / "eve.json"

    def _rotate(self, number):
        for older in range(number, 1, -1):
            if (packed := self.folder / f"eve.json.{older}.gz").exists():
                packed.rename(self.folder / f"eve.json.{older + 1}.gz")
        if (last := self.folder / "eve.json.1").exists():
            yield from self._compress(last, self.folder / "eve.json.2.gz")
        yield from self._move(last)

    def _move(self, last):
        self.path.rename(last)
        yield


class Truncating(Renaming):
    """logrotate, with `copytruncate`."""

    def _move(self, last):
        last.write_bytes(self.path.read_bytes()[:700])
        yield
        shutil.copyfile(self.path, last)
        yield
        os.truncate(self.path, 0)
        yield


class Syncing(Writer):
    """Each file is written under a passing name, and then given its own."""

    def __init__(self, folder, header=b""):
        super().__init__(folder, header)
        self.path = folder / "flows.log.part"

    def _rotate(self, number):
        self.path.rename(self.folder / f"flows-{number}.log")
        yield


WRITERS = Zeek, ZeekCurrent, Renaming, Truncating, Syncing
