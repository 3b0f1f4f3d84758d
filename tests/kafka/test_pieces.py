from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from detector.kafka.client import pieces


@given(st.lists(st.binary(max_size=30), min_size=1, max_size=4), st.randoms(), st.integers(0, 3))
def test_interleaved_payloads_come_out_whole_or_not_at_all(payloads, random, missed):
    with patch.object(pieces, "PIECE_BYTES", 4):
        unsent = {f"7/{n}": list(pieces.split(f"7/{n}", payload)) for n, payload in enumerate(payloads)}
    del unsent["7/0"][:missed]
    turns = [name for name, parts in unsent.items() for _ in parts]
    random.shuffle(turns)
    joiner = pieces.Joiner()
    joined = dict(filter(None, (joiner.add(*unsent[name].pop(0)) for name in turns)))
    assert joined == {f"7/{n}": payload for n, payload in enumerate(payloads) if n or not missed}


def test_a_record_with_any_other_key_is_whole():
    for key in (None, b"", b"a/b/c", b"\xff"):
        assert pieces.Joiner().add(key, b"value") == ("", b"value")
