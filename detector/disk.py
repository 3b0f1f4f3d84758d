"""What it takes for files to survive a power cut, and to be kept from other users."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def mode_in(folder: Path, own: int = 0o600) -> int:
    """For what is made there. Only a folder that lets its group in, and nobody else, is shared on purpose."""
    mode = folder.stat().st_mode
    return own if mode & stat.S_IRWXO else own | (mode & own >> 3)


def make_folder(folder: Path, shared_like_parent: bool = False) -> None:
    """One that is there already keeps its mode, as its operator may have chosen that."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    mode = mode_in(folder.parent, 0o700) if shared_like_parent else 0o700
    if not folder.is_dir():
        folder.mkdir(mode, exist_ok=True)
        _undo_umask(folder, mode)


def make_file(path: Path) -> Path:
    """An empty one, unless it is there already. It is never open to others, not even for a moment."""
    with suppress(FileExistsError):
        path.touch(mode := mode_in(path.parent), exist_ok=False)
        _undo_umask(path, mode)
    return path


def _undo_umask(path: Path, mode: int) -> None:
    """The usual umask would keep a group from writing in a folder that it was given."""
    if (made := stat.S_IMODE(path.stat().st_mode)) & mode != mode:
        with suppress(OSError):  # some file systems have no modes
            path.chmod(made | mode)


def sync_folder(folder: Path) -> None:
    """Makes the names in a folder last."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_durably(path: Path, content: bytes) -> None:
    with make_file(path).open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
