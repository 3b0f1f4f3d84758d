"""Payloads of any size, as records that fit in a Kafka message. A piece's key is `name/index/count`."""

from collections.abc import Iterator

PIECE_BYTES = 900_000


def split(name: str, payload: bytes | memoryview) -> Iterator[tuple[bytes, bytes]]:
    """Keys and values. Writers that share a partition must use different names."""
    starts = range(0, max(len(payload), 1), PIECE_BYTES)
    for index, start in enumerate(starts):
        yield f"{name}/{index}/{len(starts)}".encode(), bytes(payload[start : start + PIECE_BYTES])


def label(key: bytes | None) -> tuple[str, int, int]:
    """Name, index and count. A record that was not made by `split` is a whole payload."""
    try:
        name, index, count = (key or b"").decode().rsplit("/", 2)
        return name, int(index), int(count)
    except ValueError:
        return "", 0, 1


class Joiner:
    """Puts pieces together again. A payload whose beginning was not seen is left out."""

    def __init__(self) -> None:
        self._open: dict[str, list[bytes]] = {}

    def add(self, key: bytes | None, value: bytes | None) -> tuple[str, bytes] | None:
        """The name and payload, if this piece completes one."""
        name, index, count = label(key)
        pieces = self._open.pop(name, []) if index else []
        if len(pieces) != index:
            return None
        pieces.append(value or b"")
        if len(pieces) == count:
            return name, b"".join(pieces)
        self._open[name] = pieces
        return None
