import time

from detector.feed.paging import Pager
from tests.support.feed import an_incident

HOUR = 3600


def judged(*incidents, written_ago=0):
    pager = Pager(max_age=HOUR)
    return [pager.judge(incident, time.time() - written_ago) for incident in incidents]


def test_growth_without_a_new_revision_pages_nobody_again():
    life = [{}, {"flows": 2000}, {"revision": 2, "severity": "high"}, {"revision": 3, "status": "closed"}]
    assert judged(*(an_incident(**step) for step in life)) == ["tell", "quiet", "tell", "tell"]


def test_an_old_backlog_pages_nobody():
    life = [{}, {"revision": 2, "severity": "high"}, {"revision": 3, "status": "closed"}]
    assert judged(*(an_incident(9 * HOUR, **step) for step in life)) == ["stale", "quiet", "quiet"]


def test_an_attack_that_began_in_the_backlog_and_goes_on_is_not_missed():
    assert judged(an_incident(9 * HOUR), an_incident(60)) == ["stale", "tell"]


def test_a_long_outage_does_not_make_an_incident_stale():
    assert judged(an_incident(9 * HOUR), written_ago=9 * HOUR) == ["tell"]


def test_a_closing_is_told_however_old_the_last_flow():
    assert judged(an_incident(), an_incident(9 * HOUR, status="closed", revision=2)) == ["tell", "tell"]


def test_an_incident_that_was_never_open_pages_nobody():
    assert judged(an_incident(status="suppressed")) == ["quiet"]
