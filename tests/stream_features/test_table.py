import numpy as np
import pytest
from numba import njit

from stream_features.table import (
    clear,
    keyed,
    new_table,
    put_all,
    remove,
    row_of,
    size,
    used_parts,
    whole_parts,
)

ROW = keyed(value="i8")


@njit
def remove_row(table, row):
    remove(table, row)


def restored(table):
    copy = new_table(ROW, len(table.rows) - 1)
    for target, source in zip(whole_parts(copy).values(), used_parts(table).values(), strict=True):
        target[: len(source)] = source
    return copy


@pytest.mark.parametrize("capacity", [1, 7, 8, 40, 1000])
@pytest.mark.parametrize("buckets", [1, 4, 2**40])
def test_a_table_holds_what_a_dict_holds(capacity, buckets):
    rng = np.random.default_rng(capacity)
    keys = rng.integers(buckets, size=100, dtype=np.uint64) << 24 | np.arange(1, 101, dtype=np.uint64)
    table, model = new_table(ROW, capacity), {}
    for value, key in enumerate(rng.choice(keys, 1500)):
        if value == 500:
            clear(table)
            model.clear()
        elif value % 70 == 0:
            table = restored(table)
        elif key in model:
            row = row_of(table, key)
            assert table.rows[row]["value"] == model.pop(key)
            remove_row(table, row)
        else:
            put_all(table, np.array([(key, 0, value)], ROW))
            model |= {key: value} if len(model) < capacity else {}
        assert size(table) == len(model)
        assert bool(row_of(table, key)) == (key in model)
    assert {key: table.rows[row_of(table, key)]["value"] for key in keys if row_of(table, key)} == model
    assert table.rows[0].item() == (0, 0, 0)
