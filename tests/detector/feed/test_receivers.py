import asyncio
import time

import aiohttp
import pytest

from detector.config import load_settings
from detector.config.feed import FeedSettings
from detector.feed.alertmanager import Alertmanager
from detector.feed.receiver import Refused, Undelivered
from detector.feed.webhook import Webhook
from stream_features.errors import UserError
from tests.support.feed import alertmanager, an_incident, hook  # noqa: F401

# ruff: noqa: F811


def send(kind, incidents, until=lambda: True, **feed):
    async def run():
        async with aiohttp.ClientSession() as session:
            receiver = kind(FeedSettings(**feed), session)
            for incident in incidents:
                await receiver.send(incident)
            deadline = time.monotonic() + 60
            while not until():
                assert time.monotonic() < deadline
                await asyncio.sleep(0.1)
                await receiver.refresh()

    asyncio.run(run())


def test_an_incident_that_opened_and_closed_at_once_still_pages(alertmanager):
    life = [an_incident(), an_incident(status="closed", revision=2)]
    send(
        Alertmanager,
        life,
        lambda: len(alertmanager.pages()) == 2,
        alertmanagers=[alertmanager.url],
        min_firing=4,
    )
    assert alertmanager.pages("host") == [("firing", "10.0.3.7"), ("resolved", "10.0.3.7")]


def test_a_rise_in_severity_leaves_no_second_alert(alertmanager):
    life = [an_incident(), an_incident(severity="critical", revision=2)]
    send(Alertmanager, life, alertmanagers=[alertmanager.url], console_url="https://soc.example/")
    (alert,) = alertmanager.firing()
    assert alert["labels"]["severity"] == "critical"
    assert alert["generatorURL"] == "https://soc.example/incidents/a1"


def test_an_undone_suppression_is_not_resolved_by_its_own_past(alertmanager):
    life = [an_incident(), an_incident(status="suppressed", revision=2), an_incident(revision=3)]
    end = time.monotonic() + 2
    send(Alertmanager, life, lambda: time.monotonic() > end, alertmanagers=[alertmanager.url], min_firing=1)
    assert len(alertmanager.firing()) == 1


def test_a_sensor_whose_clock_is_ahead_is_not_refused(alertmanager):
    send(Alertmanager, [an_incident(age=-86400, site="Zürich\n{{x}}")], alertmanagers=[alertmanager.url])
    assert [alert["labels"]["site"] for alert in alertmanager.firing()] == ["Zürich\n{{x}}"]


def test_one_dead_member_does_not_hold_up_the_cluster(alertmanager, hook):
    hook.status = 503
    send(Alertmanager, [an_incident()], alertmanagers=[hook.url, alertmanager.url])
    assert len(alertmanager.firing()) == 1
    with pytest.raises(Undelivered):
        send(Alertmanager, [an_incident()], alertmanagers=[hook.url])


def test_the_webhook_gets_the_feeds_format_and_the_headers(hook):
    send(
        Webhook, [an_incident()], webhook=hook.url, format="ocsf", webhook_headers={"Authorization": "Key 1"}
    )
    ((headers, body),) = hook.requests
    assert (headers["Authorization"], headers["Idempotency-Key"]) == ("Key 1", "a1/1/1")
    assert (headers["Content-Type"], body["class_uid"]) == ("application/json", 2004)


@pytest.mark.parametrize(
    ("status", "outcome"), [(302, Undelivered), (400, Undelivered), (401, Undelivered), (413, Refused)]
)
def test_only_a_refusal_of_the_body_gives_up_a_notice(hook, status, outcome):
    hook.status = status
    with pytest.raises(outcome, match=str(status)):
        send(Webhook, [an_incident()], webhook=hook.url)


def test_an_error_does_not_give_away_the_url(hook):
    hook.stop()
    with pytest.raises(Undelivered) as caught:
        send(Webhook, [an_incident()], webhook=hook.url.replace("//", "//user:secret@"))
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "feed",
    [
        {"webhook": "ftp://soc.example/secret"},
        {"webhook_headers": {"X-Key": "secret\r\nHost: other"}},
        {"webhook_headers": {"X Key": "secret"}},
        {"webhook": "https://user:secret@soc.example", "webhook_headers": {"authorization": "secret"}},
    ],
)
def test_a_receiver_that_cannot_work_is_refused_at_the_start(feed):
    with pytest.raises(UserError, match="setting feed") as caught:
        load_settings(feed=feed)
    assert "secret" not in str(caught.value)
