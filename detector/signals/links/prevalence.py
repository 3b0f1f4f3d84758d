"""How many hosts, in all shards, use a network.

A shard asks only about the networks of its lasting links. Every shard hears the question two epochs later
and gives its own count, and the sums come back after two more. Hosts are disjoint over shards, so counts add.
"""

from collections.abc import Sequence

import numpy as np

from detector.signals.links.tables import COMMON, DAY, HOUR, MINUTE, Store, vouching
from stream_features.kernels import brief_kernel, inline, record
from stream_features.keys import places_in
from stream_features.prefetch import prefetch
from stream_features.rows import joined
from stream_features.table import Table, find

USE = record(network="u8", born="i4", users="u2", callers="u2")

_PATIENCE = 8  # epochs, after which a question is taken for lost


def own_use(table: Table, keys: np.ndarray) -> np.ndarray:
    """Of those of these networks that the table has."""
    use = np.empty(len(keys), USE)
    return use[: _count_users(table, keys, use)]


def summed(parts: Sequence[np.ndarray]) -> np.ndarray:
    """One USE record a network, in the order of their keys."""
    use = joined(parts)
    if not len(use):
        return use
    use = use.take(np.argsort(use["network"]))
    firsts = np.flatnonzero(np.diff(use["network"], prepend=np.uint64(0)))
    total = use.take(firsts)
    total["born"] = np.minimum.reduceat(use["born"], firsts)
    for name in ("users", "callers"):
        total[name] = np.add.reduceat(use[name], firsts)
    return total


def note_use(links: np.ndarray, rows: np.ndarray, use: np.ndarray) -> None:
    """Gives links[rows] the answers that `take_due` would."""
    links["users"][rows] = np.maximum(links["users"][rows], 1)
    places = places_in(use["network"], links["network"][rows])
    rows, found = rows[places >= 0], use.take(places[places >= 0])
    links["users"][rows], links["callers"][rows] = np.maximum(found["users"], 1), found["callers"]
    links["network_born"][rows] = found["born"]


def rest(links: np.ndarray, rows: np.ndarray, clock: int) -> None:
    """Puts off their next scoring for longer than `take_due` has."""
    due_at = clock + np.minimum((clock - links["born"][rows]) // 4, HOUR)
    links["due_at"][rows] = np.maximum(links["due_at"][rows], due_at)


@brief_kernel
def _count_users(table: Table, keys: np.ndarray, use: np.ndarray) -> int:
    found = 0
    for index in range(len(keys)):
        key = keys[index]
        row = find(table, key)
        if row:
            network, own = table.rows[row], use[found]
            own.network, own.born, found = key, network.born, found + 1
            own.users, own.callers = _bits(network.users | network.earlier_users), _bits(network.callers)
    return found


@inline
def _bits(mask: np.uint64) -> int:
    count = 0
    while mask:
        mask, count = mask & (mask - np.uint64(1)), count + 1
    return count


@brief_kernel
def take_due(
    store: Store, answers: np.ndarray, clock: int, ready: np.ndarray, asks: np.ndarray
) -> tuple[int, int]:
    """Goes through the links that are due. Returns how many it put in `ready` to be scored, and in `asks`.

    A link stays due while it waits for an answer. The older it is, the longer it then rests.
    """
    state = store.state[0]
    row, state.first_due = state.first_due, 0
    readied = asked = 0
    while row:
        link = store.links.rows[row]
        next_row, age = link.next_due, clock - link.born
        prefetch(store.links.rows, next_row)
        low, high = 0, len(answers)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if answers[middle].network < link.network else (low, middle)
        fresh = False
        if low < len(answers) and answers[low].network == link.network:
            answer = answers[low]
            fresh = (link.users, link.callers, link.network_born) != (
                answer.users,
                answer.callers,
                answer.born,
            )
            link.users, link.callers, link.network_born = answer.users, answer.callers, answer.born
            link.asked, link.answered_at = 0, clock
        stale = not link.users or clock - link.answered_at > min(max(age // 2, 10 * MINUTE), 6 * HOUR)
        if stale and (not link.asked or state.epoch - link.asked > _PATIENCE):
            link.asked, asks[asked], asked = state.epoch, link.network, asked + 1
        if link.users and (fresh or link.seen >= link.due_at):
            ready[readied], readied = row, readied + 1
        is_common = vouching(link) > COMMON and link.open_until <= clock
        link.due_at = clock + (DAY if is_common else min(age // 24, HOUR))
        link.due = link.asked > 0 and clock - link.seen < DAY
        if link.due:
            link.next_due, state.first_due = state.first_due, row
        row = next_row
    return readied, asked
