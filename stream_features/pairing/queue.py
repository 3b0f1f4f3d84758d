"""The waiting flows by the time at which they are due, first come first served among equals."""

from typing import Any

from stream_features.kernels import inline, inner


@inline
def _before(a: Any, time: int, ticket: int) -> bool:
    return (a.time < time) | (a.time == time) & (a.ticket < ticket)


@inner
def push(queue: Any, state: Any, time: int, flow: int) -> None:
    place = state.queued
    state.queued, state.tickets, state.last_due = place + 1, state.tickets + 1, max(state.last_due, time)
    while place and not _before(queue[(place - 1) // 2], time, state.tickets):
        queue[place] = queue[(place - 1) // 2]
        place = (place - 1) // 2
    queue[place].time, queue[place].ticket, queue[place].flow = time, state.tickets, flow


@inline
def pop(queue: Any, state: Any) -> None:
    state.queued -= 1
    last, place = queue[state.queued], 0
    while 2 * place + 1 < state.queued:
        child = 2 * place + 1
        # Without a branch, which would be guessed wrong half the time. Past the end lies `last` itself.
        child += _before(queue[child + 1], queue[child].time, queue[child].ticket)
        if not _before(queue[child], last.time, last.ticket):
            break
        queue[place], place = queue[child], child
    queue[place] = last
