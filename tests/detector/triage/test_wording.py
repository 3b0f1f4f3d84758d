from typing import get_args

from detector.records.incident import Kind
from detector.triage.wording import KINDS, cause, deed


def test_no_kind_lacks_a_name():
    assert set(KINDS) == set(get_args(Kind))


def test_a_row_does_not_name_its_host_twice():
    assert deed("10.0.0.1 reached 9 hosts", "10.0.0.1") == "Reached 9 hosts"
    assert deed("10.0.0.12 reached 9 hosts", "10.0.0.1") == "10.0.0.12 reached 9 hosts"


def test_a_cause_is_put_in_words_and_an_unknown_one_is_kept():
    assert (cause("not_ip"), cause("far_off")) == ("Not IP traffic", "Far off")
