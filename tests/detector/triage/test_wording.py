from detector.triage.wording import cause, deed, kind


def test_a_kind_from_a_newer_release_still_has_a_name():
    assert (kind("port_scan"), kind("new_thing")) == ("Port scan", "New thing")


def test_a_row_does_not_name_its_host_twice():
    assert deed("10.0.0.1 reached 9 hosts", "10.0.0.1") == "Reached 9 hosts"
    assert deed("10.0.0.12 reached 9 hosts", "10.0.0.1") == "10.0.0.12 reached 9 hosts"


def test_a_cause_is_put_in_words_and_an_unknown_one_is_kept():
    assert (cause("not_ip"), cause("far_off")) == ("Not IP traffic", "Far off")
