"""Which files are followed: those in the folders given, and those that a log given by name is rotated to."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import NamedTuple

_CURRENT = "current"  # Zeek's link to the logs that it writes. It rotates them to dated folders beside that.
_DATED = re.compile(r"\d{4}-\d\d-\d\d")


class Found(NamedTuple):
    path: str
    stat: os.stat_result
    given: bool  # otherwise it is only of interest as the past of a file that was
    by_name: bool = False  # the user has said that it holds flows

    @property
    def inode(self) -> tuple[int, int]:
        return self.stat.st_dev, self.stat.st_ino

    @property
    def stamp(self) -> tuple[int, ...]:
        return self.stat.st_ino, self.stat.st_size, self.stat.st_mtime_ns, self.stat.st_ctime_ns

    def is_unchanged(self) -> bool:
        return self._replace(stat=os.stat(self.path)).stamp == self.stamp


Fault = Callable[[str, object], None]  # is told a folder, and why it cannot be read


def find_files(path: Path, shunned: Collection[str], fault: Fault) -> Iterator[Found]:
    """Whatever is missing, or goes while it is looked at, is passed over. `shunned` holds real paths."""
    is_folder = os.path.isdir(path)
    folder = path if is_folder else path.parent
    names = rf"{re.escape(path.name)}[-_.]|{re.escape(path.stem)}[-_.]+\d\d"  # eve.json.1, conn.09:00:00-…
    rotated = re.compile("" if is_folder else names)
    visited = set(shunned)
    if is_folder:
        yield from (Found(name, stat, True) for name, stat in _walk(str(folder), visited, fault))
    else:
        for entry, stat in _entries(str(folder), fault):
            if S_ISREG(stat.st_mode) and (entry.name == path.name or rotated.match(entry.name)):
                yield Found(entry.path, stat, entry.name == path.name, by_name=True)
    if folder.name == _CURRENT:
        for day, _ in _entries(str(folder.parent), fault):
            for entry, stat in _entries(day.path, fault) if _DATED.fullmatch(day.name) else ():
                if S_ISREG(stat.st_mode) and rotated.match(entry.name):
                    yield Found(entry.path, stat, False, by_name=not is_folder)


def _walk(folder: str, visited: set[str], fault: Fault) -> Iterator[tuple[str, os.stat_result]]:
    if (real := os.path.realpath(folder)) in visited:
        return
    visited.add(real)
    for entry, stat in _entries(folder, fault):
        if entry.name.startswith("."):
            continue
        if S_ISDIR(stat.st_mode):
            yield from _walk(entry.path, visited, fault)
        elif S_ISREG(stat.st_mode) and f"{real}{os.sep}{entry.name}" not in visited:
            yield entry.path, stat


def _entries(folder: str, fault: Fault) -> list[tuple[os.DirEntry[str], os.stat_result]]:
    found = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    found.append((entry, entry.stat()))
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        fault(folder, error.strerror)
    return found
