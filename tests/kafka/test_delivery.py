import asyncio
import threading
import time
from contextlib import suppress

import msgspec
import pytest
from aiokafka import AIOKafkaProducer

from detector.kafka.service.delivery import deliver
from detector.metrics import Metrics
from detector.records.incident import Change
from tests.support.broker import wait_until
from tests.support.feed import alertmanager, an_incident, hook  # noqa: F401

# ruff: noqa: F811

DAY = 86400


class Deliverer:
    """One worker's delivery task."""

    def __init__(self, settings):
        self.metrics = Metrics()
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(deliver(settings, self.metrics))
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def _run(self):
        with suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._task)

    def stop(self):
        self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join()

    def count(self, outcome, receiver="webhook"):
        assert self._thread.is_alive()
        labels = {"receiver": receiver, "outcome": outcome}
        return self.metrics.registry.get_sample_value("rhowatch_deliveries_total", labels) or 0


@pytest.fixture
def start(service):
    started = []
    service.create("changes")

    def start(**feed):
        service.configure(feed={"resend": 1, "min_firing": 3, **feed})
        started.append(Deliverer(service.settings))
        return started[-1]

    yield start
    for deliverer in started:
        deliverer.stop()


def write(service, *incidents, ago=0, abort=False):
    async def run():
        async with AIOKafkaProducer(
            bootstrap_servers=service.address, transactional_id=service.name
        ) as producer:
            await producer.begin_transaction()
            for incident in incidents:
                value = msgspec.json.encode(Change(incident, True))
                moment = int((time.time() - ago) * 1000)
                await producer.send_and_wait(service.topic("changes"), value, timestamp_ms=moment)
            await (producer.abort_transaction() if abort else producer.commit_transaction())

    asyncio.run(run())


def heard(hook):
    return [(body["id"], body["status"]) for body in hook.taken]


def whole_life(id, age=0):
    return an_incident(age, id=id), an_incident(age, id=id, status="closed", revision=2)


def test_without_a_receiver_nothing_runs(service):
    asyncio.run(asyncio.wait_for(deliver(service.settings, Metrics()), 30))


def test_an_outage_that_outlasts_the_worker_loses_nothing(service, start, hook, alertmanager):
    hook.stop()
    alertmanager.stop()
    first = start(webhook=hook.url, alertmanagers=[alertmanager.url])
    ids = [f"i{number:02}" for number in range(20)]
    write(service, *(incident for id in ids for incident in whole_life(id)))
    wait_until(lambda: min(first.count("failed"), first.count("failed", "alertmanager")) >= 3, "retries")
    assert first.metrics.registry.get_sample_value("rhowatch_delivery_wait_seconds", {"receiver": "webhook"})
    first.stop()

    start(min_firing=5)
    hook.start()
    wait_until(lambda: len(hook.taken) >= 40, "the webhook, while Alertmanager is still down")
    assert heard(hook) == [(id, status) for id in ids for status in ("open", "closed")]

    alertmanager.start()
    wait_until(lambda: len(alertmanager.pages()) >= 40, "the pages")
    expected = [(status, id) for status in ("firing", "resolved") for id in ids]
    assert sorted(alertmanager.pages("incident")) == expected


def test_a_restart_keeps_alerts_firing_and_repeats_no_notice(service, start, hook, alertmanager):
    first = start(webhook=hook.url, alertmanagers=[alertmanager.url])
    write(service, *whole_life("over"), an_incident(id="live"))
    wait_until(lambda: ("resolved", "over") in alertmanager.pages("incident") and len(hook.taken) == 3)
    first.stop()

    start()
    for _ in range(2):
        alertmanager.stop()  # it keeps no alerts on disk
        alertmanager.start()
        assert [alert["labels"]["incident"] for alert in wait_until(alertmanager.firing)] == ["live"]
    write(service, an_incident(id="live", status="closed", revision=2))
    wait_until(lambda: not alertmanager.firing() and len(hook.taken) >= 4)
    assert heard(hook) == [("over", "open"), ("over", "closed"), ("live", "open"), ("live", "closed")]


def test_one_worker_delivers_and_another_takes_over(service, start, hook):
    workers = [start(webhook=hook.url), start()]
    group = f"{service.name}.delivery-webhook"

    def settled():
        (answer,) = service.admin(lambda admin: admin.describe_consumer_groups([group]))
        _, _, state, _, _, members, *_ = answer.groups[0]
        return state == "Stable" and len(members) == 2

    wait_until(settled, "both to join")
    write(service, an_incident())
    (active,) = wait_until(lambda: [worker for worker in workers if worker.count("delivered")])
    wait_until(
        lambda: service.admin(lambda admin: admin.list_consumer_group_offsets(group)).popitem()[1].offset
    )
    active.stop()
    write(service, an_incident(status="closed", revision=2))
    wait_until(lambda: len(hook.taken) >= 2)
    assert heard(hook) == [("a1", "open"), ("a1", "closed")]


def test_the_past_the_aborted_and_the_unreadable_page_nobody(service, start, hook):
    write(service, *whole_life("before the receiver was set", DAY), ago=DAY)
    write(service, *whole_life("backlog", DAY))
    write(service, an_incident(id="aborted"), abort=True)
    service.send([b"{", None], "changes")
    write(service, an_incident(id="now"))
    deliverer = start(webhook=hook.url)
    wait_until(lambda: hook.taken)
    assert (heard(hook), deliverer.count("stale")) == ([("now", "open")], 1)


def test_a_refused_notice_does_not_block_the_next(service, start, hook):
    hook.status = 413
    deliverer = start(webhook=hook.url)
    write(service, an_incident(id="large"))
    wait_until(lambda: deliverer.count("refused"))
    hook.status = 200
    write(service, an_incident(id="small"))
    wait_until(lambda: hook.taken)
    assert heard(hook) == [("small", "open")]


def test_chat_hears_by_severity_and_past_a_notice_that_it_objects_to(service, start, hook):
    hook.objects_to = "10.0.0.1"
    deliverer = start(notify={"chat": {"url": hook.chat_url, "severity": "medium"}})
    hosts = {"10.0.0.1": "high", "10.0.0.2": "low", "10.0.0.3": "high"}
    write(service, *(an_incident(id=host, host=host, severity=level) for host, level in hosts.items()))
    wait_until(lambda: deliverer.count("refused", "chat"))
    assert [body["text"].splitlines()[0] for body in hook.taken] == ["High: Network sweep, 10.0.0.3 (till-3)"]
