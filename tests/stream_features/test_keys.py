import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stream_features.keys import distinct, places_in

KEYS = st.lists(st.integers(0, 5) | st.integers(2**64 - 3, 2**64 - 1), max_size=12)


@given(KEYS, KEYS)
def test_sorted_keys_behave_as_a_set(keys, wanted):
    ordered, expected = distinct(np.array(keys, np.uint64)), sorted(set(keys))
    assert ordered.tolist() == expected
    places = places_in(ordered, np.array(wanted, np.uint64))
    assert places.tolist() == [expected.index(key) if key in expected else -1 for key in wanted]
