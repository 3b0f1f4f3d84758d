"""The kernels that read a name and count distinct ones, against regular expressions and sets."""

import re
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector.signals.dns.recording import _count_name
from detector.signals.dns.spelling import ADDRESS, data_in
from detector.signals.dns.tables import DOMAIN
from detector.signals.dns.users import FAILS, RESOLVES, USER, Users, merged
from stream_features.rows import Rows


def slow_label(label):
    def count(pattern):
        return len(re.findall(f"(?={pattern})", label))

    odd = count("[b-df-hj-np-tv-xz]{3}") + count(r"[a-z]\d|\d[a-z]") + count(r"\d\d") / 2 + count(r"[^\w-]")
    return min(2 * odd + len(label) / 8, len(label))


def slow_data(labels, failed):
    name, total = ".".join(labels) + ".", sum(map(slow_label, labels))
    if re.match(r"(\d{1,3}\.){4}(?!\d{1,3}\.)|(.\.){32}(?!.\.)", name):
        return ADDRESS
    is_word = [len(label) >= 4 and slow_label(label) < 0.6 * len(label) for label in labels]
    if any(
        label in ("com", "net", "org") or (failed and word and re.fullmatch("[a-z]{2}", label))
        for word, label in zip(is_word, labels[1:], strict=False)
    ):
        return max(total - 32, 0) / 8
    if failed and re.match(r"[a-z]{7,15}\.", name) and total - slow_label(labels[0]) < 2 * len(labels):
        return 0
    return max(total, 3)


LABELS = st.sampled_from(["com", "de", "office", "7", "192", "qwrtzpsdf", "xcom", "telecom"]) | st.text(
    "abekrt019-_\\", min_size=1, max_size=40
)


@given(
    st.sampled_from([[], ["1", "22", "133", "4"], ["f"] * 32]), st.lists(LABELS, min_size=1), st.booleans()
)
def test_the_data_in_a_name(start, labels, failed):
    text = np.frombuffer(".".join(start + labels).encode(), np.uint8)
    assert data_in(text, failed) == pytest.approx(slow_data(start + labels, failed))


@pytest.mark.parametrize("distinct", [5, 60, 1000])
def test_distinct_names_are_counted_without_bias_and_repeats_not_at_all(distinct):
    counts = []
    for seed in range(12):
        under = np.zeros(1, DOMAIN).view(np.recarray)[0]
        names = np.random.default_rng(seed).integers(2**64, size=distinct, dtype=np.uint64)
        counts.append(sum(_count_name(under, name) for name in names))
        assert not any(_count_name(under, name) for name in names[:60])
    assert fmean(counts) == pytest.approx(distinct, 0.1)


@given(st.lists(st.tuples(st.sampled_from([RESOLVES, FAILS, 77]), st.integers(1, 20)), max_size=90))
def test_merging_keeps_each_domains_latest_users(told):
    users = np.array([(domain, host, host, n, n, True) for n, (domain, host) in enumerate(told)], USER)
    got = merged([Users(Rows.of(users[::2])), Users(Rows.of(users[1::2]))]).rows.read(USER)
    for domain in (RESOLVES, FAILS, 77):
        times = {host: [n for n, each in enumerate(told) if each == (domain, host)] for host in range(1, 21)}
        latest = sorted(((own[-1], own[0], host) for host, own in times.items() if own), reverse=True)
        kept = got[got["domain"] == domain][["seen", "born", "host"]].tolist()
        assert kept == latest[: 20 if domain == RESOLVES else 16]
