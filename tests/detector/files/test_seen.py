import numpy as np
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.files.seen import ALREADY_PROCESSED, STRIDE, Seen
from stream_features.formats import Decoded, flow_batch

FLOWS = flow_batch(
    pl.DataFrame({"start": np.arange(5 * STRIDE) // 3, "host": "10.0.0.1", "peer": "10.0.0.2"})
)
sizes = st.integers(1, FLOWS.height) | st.sampled_from([1, 2, STRIDE - 1, STRIDE, STRIDE + 1, 2 * STRIDE])
batch_sizes = st.sampled_from([97, STRIDE - 1, STRIDE, STRIDE + 1, 3000, FLOWS.height])


def learn(marks, flows, batch_size=1000):
    """One run. Gives the flows that it took as new."""
    seen = Seen(marks.get)
    batches = list(seen.new_flows(Decoded(part) for part in flows.iter_slices(batch_size)))
    marks |= seen.marks
    new = pl.concat(batch.flows for batch in batches)
    assert new.height + sum(batch.skipped.get(ALREADY_PROCESSED, 0) for batch in batches) == flows.height
    return new


@settings(max_examples=25)
@given(st.lists(st.tuples(sizes, batch_sizes), min_size=1, max_size=5))
def test_each_flow_of_a_growing_file_is_learned_once_wherever_batches_are_cut(runs):
    marks = {}
    learned = pl.concat(learn(marks, FLOWS.head(size), batch_size) for size, batch_size in sorted(runs))
    assert learned.equals(FLOWS.head(max(runs)[0]))


@settings(max_examples=25)
@given(sizes, batch_sizes)
def test_no_flow_after_an_edit_is_lost(edit, batch_size):
    learn(marks := {}, FLOWS)
    edited = FLOWS.with_columns(port=pl.when(pl.int_range(pl.len()) == edit - 1).then(pl.lit(9, pl.UInt16)))
    new = learn(marks, edited, batch_size)
    assert new.equals(edited.tail(new.height))
    assert 0 <= new.height - (FLOWS.height - edit + 1) < STRIDE


def test_a_last_flow_that_was_read_half_written_does_not_repeat_the_rest():
    half_written = pl.when(pl.int_range(pl.len()) == 499).then(pl.lit(12, pl.Int64))
    learn(marks := {}, FLOWS.head(500).with_columns(bytes_sent=half_written))
    assert learn(marks, FLOWS).equals(FLOWS.slice(499))


def test_the_same_flows_at_another_site_are_not_dropped():
    learn(marks := {}, FLOWS.with_columns(site=pl.lit("north")))
    assert learn(marks, FLOWS.with_columns(site=pl.lit("south"))).height == FLOWS.height


def test_digests_do_not_drift_between_releases():
    learn(marks := {}, FLOWS.head(2))
    assert {key: value.hex() for key, value in marks.items()} == {
        "flows 12edab57809c4fd4": "d44f9c8057abed12b45ade0e2d5687ab"
    }
