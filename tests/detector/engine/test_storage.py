import io

import numpy as np
import pytest
from msgspec import Raw

from detector.engine import Engine, LogEntry, Network, Router, Shard, StateError, formats, shard, storage
from stream_features.rows import Rows, dtype_of
from tests.support.engine import (
    HOST,
    Watch,
    addresses,
    calm,
    learned_state,
    loaded,
    made,
    merged,
    saved,
    settings,
    spread,
    sweep,
)


def test_a_state_with_any_bit_flipped_is_refused():
    state = learned_state()
    rng = np.random.default_rng(0)
    for place in [*range(40), *rng.integers(len(state), size=100), len(state) - 1]:
        damaged = bytearray(state)
        damaged[place] ^= 1 << int(rng.integers(8))
        with pytest.raises(StateError):
            loaded(damaged)


@pytest.mark.parametrize("kept", [0, 0.0001, 0.1, 0.5, 0.9, 0.99999])
def test_a_state_that_is_cut_short_is_refused(kept):
    with pytest.raises(StateError, match="cut short"):
        loaded(learned_state()[: int(kept * len(learned_state()))])


def test_another_kind_of_file_is_refused():
    for content in (Watch().engine.export(), b"ts,host,peer\n" * 10):
        with pytest.raises(StateError, match="not a rhowatch engine file"):
            loaded(content)


def test_what_a_newer_version_wrote_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(storage, "VERSION", storage.VERSION + 1)
        state = saved(Engine(settings()))
    with pytest.raises(StateError, match="newer rhowatch"):
        loaded(state)
    with pytest.raises(StateError, match="newer rhowatch"):
        LogEntry.decode(bytes([storage.VERSION + 1]) + LogEntry(0).encode()[1:])


@pytest.mark.parametrize("change", [{"shards": 2}, {"shards": 4}, {"window": 30}, {"profile": "paper"}])
def test_a_state_made_with_other_settings_is_refused_and_the_setting_named(change):
    shard = io.BytesIO()
    Shard(settings(), 0).saver(Network.of(settings()))(shard)
    for load in (
        lambda detection: loaded(learned_state(), detection),
        lambda detection: Router.restore(Router(settings()).state(), detection),
        lambda detection: Shard.load(io.BytesIO(shard.getvalue()), detection, 0),
    ):
        with pytest.raises(StateError, match=f"detection.{next(iter(change))} = "):
            load(settings(**change))


def test_one_shards_snapshot_is_not_taken_for_anothers():
    file = io.BytesIO()
    Shard(settings(), 0).saver(Network.of(settings()))(file)
    with pytest.raises(StateError, match="shard 0 stands where 1 belongs"):
        Shard.load(io.BytesIO(file.getvalue()), settings(), 1)


@pytest.mark.parametrize("memory_mb", [32, 256])
def test_memory_may_change_while_the_state_fits(memory_mb):
    assert Watch(memory_mb=memory_mb).run(65, sweep(61)).equals(Watch().run(65, sweep(61)))


def test_a_state_too_large_for_the_memory_says_so():
    watch = Watch()
    watch.run(61, made("crowd", spread(60, 1, 60_000), addresses("100.64", range(60_000)), HOST, 80))
    with pytest.raises(StateError, match="memory_mb"):
        loaded(saved(watch.engine), settings(memory_mb=32))


@pytest.mark.parametrize("size", [0, 1, 2**20 - 1, 2**20, 2**20 + 1, 2**21])
def test_arrays_of_any_size_come_back(size):
    file, arrays = io.BytesIO(), np.random.default_rng(0).integers(256, size=(2, size), dtype=np.uint8)
    storage.write(file, "test", zip("ab", arrays, strict=True))
    restored = np.zeros_like(arrays)
    storage.fill(
        dict(zip("ab", restored, strict=True)), dict(formats.read(io.BytesIO(file.getvalue()), "test"))
    )
    assert np.array_equal(restored, arrays)


def rewritten(change):
    """The learned state, with each section passed through `change(name, content)`, which gives a list."""
    file, sections = io.BytesIO(), formats.read(io.BytesIO(learned_state()), "engine")
    contents = (
        (name, part.read(dtype_of(part.layout)) if isinstance(part, Rows) else Raw(part))
        for name, part in sections
    )
    storage.write(file, "engine", [section for pair in contents for section in change(*pair)])
    return file.getvalue()


def test_fields_are_read_by_name_and_not_by_place():
    def reversed_fields(name, content):
        if names := getattr(getattr(content, "dtype", None), "names", None):
            content = content[list(names[::-1])].astype(
                [(field, content.dtype[field]) for field in names[::-1]]
            )
        return [(name, content)]

    state = rewritten(reversed_fields)
    assert state != learned_state() == rewritten(lambda *section: [section])
    flows = merged(calm(60, 75), sweep(61))
    assert loaded(state).process(flows).events.equals(loaded(learned_state()).process(flows).events)


def test_a_missing_section_starts_empty():
    engine = loaded(rewritten(lambda name, content: [] if "/density." in name else [(name, content)]))
    assert engine.status().counters.flows == 0 and not engine.learning


def test_an_unknown_section_or_field_is_refused_by_name():
    for name, array in (("0/later.table", np.zeros(1)), ("0/density.totals", np.ones(1, [("later", "i8")]))):
        with pytest.raises(StateError, match=r"unknown .*later.*newer rhowatch"):
            loaded(
                rewritten(
                    lambda *old, new=(name, array): [old, new] if old[0] == "0/density.totals" else [old]
                )
            )


def test_a_full_state_of_a_release_that_had_fewer_signals_opens_whole(monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(shard, "_parts", lambda: 1.0)
        watch = Watch(memory_mb=32)
        watch.run(61, made("crowd", spread(60, 1, 28_000), addresses("100.64", range(28_000)), HOST, 80))
        stored = saved(watch.engine)
    engine = loaded(stored, watch.engine.detection)
    assert engine.status().counters == watch.engine.status().counters
    assert engine._shards[0]._header.parts == 1  # it did need the room that it had
