from detector.triage.wording import cause, deed, kind, peers_in_words
from tests.detector.triage.examples import reason


def test_a_kind_from_a_newer_release_still_has_a_name():
    assert (kind("port_scan"), kind("new_thing")) == ("Port scan", "New thing")


def test_a_range_that_holds_every_address_is_called_any_peer():
    anyone, one = reason(peer_ranges=["0.0.0.0/0"]), reason(peer="192.0.2.7", port=22)
    assert (peers_in_words([anyone]), peers_in_words([anyone, one])) == (
        "",
        "192.0.2.7, any peer for tcp/445",
    )


def test_a_row_does_not_name_its_host_twice():
    assert deed("10.0.0.1 reached 9 hosts", "10.0.0.1") == "Reached 9 hosts"
    assert deed("10.0.0.12 reached 9 hosts", "10.0.0.1") == "10.0.0.12 reached 9 hosts"


def test_a_cause_is_put_in_words_and_an_unknown_one_is_kept():
    assert (cause("not_ip"), cause("far_off")) == ("Not IP traffic", "Far off")
