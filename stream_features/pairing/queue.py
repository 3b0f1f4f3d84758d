"""The waiting flows by the time at which they are due, first come first served among equals.

Most come in that order, and stand in a line. The others go into a binary heap.
"""

from typing import Any

import numpy as np

from stream_features.kernels import inline, inner
from stream_features.pairing.tables import Store
from stream_features.rows import joined


def in_order(store: Store) -> np.ndarray:
    """All that are queued. In order they are also a heap, so they can be restored as one."""
    first, count = store.span[0].item()
    line = store.line.take(np.arange(first, first + count), mode="wrap")
    due = joined([store.queue[: store.state["queued"][0] - count], line])
    return due.take(np.lexsort((due["ticket"], due["time"])))


@inline
def _before(a: Any, time: int, ticket: int) -> bool:
    return (a.time < time) | (a.time == time) & (a.ticket < ticket)


@inline
def in_line(store: Store, ahead: int) -> Any:
    """The place in the line that has so many before it. It may be empty."""
    place = store.span[0].first + min(ahead, len(store.line) - 1)
    return store.line[place - len(store.line) * (place >= len(store.line))]


@inline
def _line_leads(store: Store) -> bool:
    count, head = store.span[0].count, in_line(store, 0)
    return count > 0 and (
        count == store.state[0].queued or _before(head, store.queue[0].time, store.queue[0].ticket)
    )


@inline
def first_due(store: Store) -> Any:
    return in_line(store, 0) if _line_leads(store) else store.queue[0]


@inner
def push(store: Store, time: int, flow: int) -> None:
    state, span, heap = store.state[0], store.span[0], store.queue
    place = state.queued - span.count
    state.queued, state.tickets, state.last_due = (
        state.queued + 1,
        state.tickets + 1,
        max(state.last_due, time),
    )
    if not span.count or time >= in_line(store, span.count - 1).time:
        due, span.count = in_line(store, span.count), span.count + 1
    else:
        while place and not _before(heap[(place - 1) // 2], time, state.tickets):
            heap[place] = heap[(place - 1) // 2]
            place = (place - 1) // 2
        due = heap[place]
    due.time, due.ticket, due.flow = time, state.tickets, flow


@inline
def pop(store: Store) -> None:
    span, heap, from_line = store.span[0], store.queue, _line_leads(store)
    store.state[0].queued -= 1
    if from_line:
        span.first, span.count = (span.first + 1) * (span.first + 1 < len(store.line)), span.count - 1
        return
    size, place = store.state[0].queued - span.count, 0
    last = heap[size]
    while 2 * place + 1 < size:
        child = 2 * place + 1
        # Without a branch, which would be guessed wrong half the time. Past the end lies `last` itself.
        child += _before(heap[child + 1], heap[child].time, heap[child].ticket)
        if not _before(heap[child], last.time, last.ticket):
            break
        heap[place], place = heap[child], child
    heap[place] = last
