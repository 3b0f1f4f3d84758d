from hypothesis import given
from hypothesis import strategies as st

from detector.records.answers import covers, narrowest_rule, uncovered
from detector.records.commands import Suppress
from detector.records.incident import telling
from tests.detector.triage.examples import incident, reason

WINDOWS = [
    {"view": "host", "proto": None, "port": None},
    {"view": "host", "proto": None, "port": None, "kind": "port_scan"},
    {"port": 445},
    {"port": 22},
    {"proto": "icmp", "port": None},
]


@given(st.lists(st.tuples(st.sampled_from(WINDOWS), st.sampled_from([0.01, 0.049, 0.05, 0.9])), min_size=1))
def test_one_offered_rule_for_each_reason_suppresses_the_incident(windows):
    case = incident(reasons=[reason(**window, share=share) for window, share in windows])
    rules = []
    for _ in telling(case.reasons):
        rules.append(Suppress(id="s", **narrowest_rule(case, rules)))
    assert not uncovered(case, rules) and all(rule.host and rule.reason for rule in rules)


def test_a_trace_of_another_service_does_not_widen_the_rule():
    assert narrowest_rule(incident(reasons=[reason(), reason(port=53, share=0.01)]))["port"] == 445


def test_suppressing_the_roll_up_does_not_single_out_its_heaviest_scanner():
    roll_up = incident(reasons=[reason(kind="background_scan", measures=[])])
    assert narrowest_rule(roll_up) == {"reason": "background_scan"}


def test_the_rule_for_a_port_scan_does_not_mute_the_hosts_uploads():
    scan = incident(reasons=[reason(kind="port_scan", view="host", proto=None, port=None)])
    rule = Suppress(id="s", **narrowest_rule(scan))
    assert not covers(rule, scan.host, None, reason(kind="upload", port=443))
