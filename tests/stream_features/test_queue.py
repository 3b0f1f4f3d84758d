import heapq

from hypothesis import given, settings
from hypothesis import strategies as st
from numba import njit

from stream_features.pairing.queue import first_due, in_order, pop, push
from stream_features.pairing.tables import new_store

PUSH, POP, RESTORE = range(3)


@njit
def step(store, action, time):
    if action == PUSH:
        push(store, time, 0)
        return 0
    ticket = first_due(store).ticket
    pop(store)
    return ticket


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.sampled_from([PUSH] * 5 + [POP] * 4 + [RESTORE]), st.integers(-6, 3)), max_size=150)
)
def test_flows_come_out_by_time_and_then_by_arrival(steps):
    store, expected, tickets = new_store(10_000), [], 0
    for now, (action, later) in enumerate(steps):
        if action == PUSH and len(expected) < len(store.queue):
            step(store, PUSH, now + later)
            heapq.heappush(expected, (now + later, tickets := tickets + 1))
        elif action == POP and expected:
            assert step(store, POP, 0) == heapq.heappop(expected)[1]
        elif action == RESTORE:
            store.queue[: len(expected)], store.span[0] = in_order(store), (0, 0)
        assert in_order(store)[["time", "ticket"]].tolist() == sorted(expected)
