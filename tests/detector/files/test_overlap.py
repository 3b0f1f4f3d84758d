import itertools
import threading

import pytest

from detector.files.overlap import ahead


def test_no_item_is_lost_or_reordered():
    with ahead(range(500)) as first, ahead(first) as second:
        assert list(second) == list(range(500))


def test_an_error_is_not_lost_on_the_other_thread():
    def failing():
        yield 1
        raise KeyError("late")

    with ahead(failing()) as items:
        assert next(items) == 1
        with pytest.raises(KeyError, match="late"):
            next(items)


@pytest.mark.parametrize("depth", [1, 3])
def test_a_fast_producer_neither_runs_away_nor_outlives_the_consumer(depth):
    made, full = [], threading.Event()

    def endless():
        for number in itertools.count():
            made.append(threading.current_thread())
            if number == depth + 1:
                full.set()
            yield number

    with ahead(endless(), depth) as items:
        next(items)
        assert full.wait(30)
    assert len(made) == depth + 2
    assert not made[0].is_alive()


def test_a_silent_source_does_not_hold_up_leaving():
    release = threading.Event()
    with ahead(iter(release.wait, True), patience=0.01):
        pass
    assert not release.is_set()
    release.set()
