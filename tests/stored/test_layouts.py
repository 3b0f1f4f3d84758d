"""What a format version has stored stays readable: fields and sections may only be added."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stream_features.kernels import mix
from stream_features.rows import Rows
from tests.stored.layouts import layouts, pinned


def fields(described):
    return {(name, *field) for name, own in described.items() for field in own.items()}


def test_no_stored_field_is_dropped_renamed_or_retyped_within_a_version():
    assert fields(pinned()) - fields(layouts()) == set(), "this needs a new version and a migration"


def test_every_stored_field_is_pinned():
    assert fields(layouts()) - fields(pinned()) == set(), "run: python -m tests.stored.layouts"


def test_the_hash_behind_stored_keys_is_as_released():
    with np.errstate(over="ignore"):
        assert [int(mix(a, b)) for a, b in ((0, 0), (1, 2), (2**63, 445))] == [
            14188932200955342896,
            8692855191894339290,
            1915332426536557257,
        ]


FIELDS = st.dictionaries(st.sampled_from("abcdef"), st.sampled_from(["u1", "i4", "f8", "(3,)u2"]), min_size=1)


@given(FIELDS, st.randoms(), st.booleans(), st.integers(0, 5))
def test_rows_come_back_by_name_in_any_order_and_added_fields_are_zero(kinds, random, aligned, count):
    array = np.zeros(count, np.dtype(list(kinds.items()), align=aligned))
    for name in kinds:
        array[name] = np.random.default_rng(random.randrange(99)).integers(1, 200, array[name].shape)
    later = random.sample([*kinds.items(), ("added", "i8")], len(kinds) + 1)
    read = Rows.of(array).read(np.dtype(later, align=True))
    assert all(np.array_equal(read[name], array[name]) for name in kinds) and not read["added"].any()
