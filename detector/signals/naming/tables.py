"""What a shard remembers of names."""

from typing import Any, NamedTuple

import numpy as np

from stream_features.formats.limits import MAX_ANSWERS
from stream_features.kernels import kernel, record
from stream_features.table import Table, keyed, new_table, remove, row_bytes, size, used_rows

PIECE = 48  # bytes of text in one row
SLOTS = 3  # names that compete for a flow to one peer
ROW_NEEDS = MAX_ANSWERS + 2  # the most that one record takes from any table

# What an entry is worth when room is short.
HEARD, USED, OF_A_HOST = range(3)

KEPT: dict[str, Any] = {"worth": "u1", "seen": "i8"}
# A name's first piece is under its hash, and the others under that and their place.
TEXT = keyed(**KEPT, domain="u8", standing="u1", size="u1", text=("u1", PIECE))
# A host and a peer. Times are as logged.
PAIR = keyed(
    **KEPT,
    latest="i8",
    # The names that DNS answered with the peer: when first and last, and for how many seconds.
    names=("u8", SLOTS),
    firsts=("i8", SLOTS),
    lasts=("i8", SLOTS),
    ttls=("i4", SLOTS),
    claimed="u8",  # the one name that its connections gave, or SEVERAL
    # The name for reasons. It changes once an epoch at most, so it is known for every row of a batch.
    shown="u8",
    before="u8",
    since="i8",
    shown_how="u1",
    before_how="u1",
)
SEVERAL = np.uint64(1)
# A connection whose flow is still to come, or a name that has lost its slot in a PAIR.
TIE = keyed(**KEPT, name="u8", time="i8", relayed="?")
HOST = keyed(**KEPT, name="u8", address="u8")  # by its latest lease; the low half of the address
STATE = record(serial="i8", epoch_began="i8")  # in rows since the first name


class Store(NamedTuple):
    state: Any
    texts: Table
    pairs: Table
    ties: Table
    hosts: Table


def new_store(budget: int) -> Store:
    shares = (TEXT, 0.2), (PAIR, 0.55), (TIE, 0.2), (HOST, 0.05)
    tables = (
        new_table(row, max(int(budget * share) // row_bytes(row), 4 * ROW_NEEDS)) for row, share in shares
    )
    return Store(np.zeros(1, STATE), *tables)


def make_room(table: Table) -> None:
    """Drops the older half of the least worthy entries that fill a quarter of a table that is nearly full.

    So a flood of names that no flow uses pushes out only its own kind.
    """
    rows = used_rows(table)
    while len(table.rows) - 1 - size(table) < ROW_NEEDS:
        live = np.flatnonzero(rows["key"])
        worths = rows["worth"][live]
        alike = live[worths == np.argmax(np.bincount(worths) > len(live) // 4)]
        older = alike[rows["seen"][alike].argsort(kind="stable")[: len(alike) // 2 + 1]]
        _drop(table._replace(rows=table.links), older)


@kernel
def _drop(table: Table, rows: np.ndarray) -> None:
    for row in rows:
        remove(table, row)
