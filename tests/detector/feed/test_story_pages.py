"""A story pages as one, and joining it pages nobody."""

import asyncio
import time
from pathlib import Path

import aiohttp
import yaml

from detector.config.feed import FeedSettings
from detector.feed.alertmanager import Alertmanager
from detector.feed.courier import Courier
from detector.feed.notifier import Notifier
from detector.feed.paging import Pager
from detector.metrics import Metrics
from tests.support.broker import wait_until
from tests.support.feed import AlertmanagerServer, an_incident

SHIPPED = Path(__file__).parents[3] / "deploy" / "alertmanager" / "alertmanager.yml"


def test_joining_or_merging_is_no_news_but_what_follows_is():
    life = [{}, {"story": "s"}, {"story": "t"}, {"story": "t"}, {"story": "u", "severity": "high"}]
    pager, changes = Pager(3600), [an_incident(revision=n, **step) for n, step in enumerate(life, 1)]
    assert [pager.judge(each, time.time()) for each in changes] == [
        "tell",
        "joined",
        "joined",
        "tell",
        "tell",
    ]


def test_people_hear_of_a_story_once_and_again_when_it_gets_worse_or_comes_back():
    notifier = Notifier("chat", FeedSettings(notify={"chat": {"url": "json://127.0.0.1", "severity": "low"}}))
    life = [("a", {}), ("b", {}), ("b", {"severity": "high"}), ("a", {"severity": "high"})]
    life += [("a", {"status": "closed"}), ("b", {"status": "closed"}), ("c", {})]
    wanted = [notifier.wants(an_incident(id=id, story="s", **step)) for id, step in life]
    assert wanted == [True, False, True, False, False, False, True]


def test_the_shipped_routes_page_a_story_as_one_group_and_nobody_again_for_joining(tmp_path):
    route = yaml.safe_load(SHIPPED.read_text())["route"]
    for each in (route, *route["routes"]):
        each.update(group_wait="1s", group_interval="1s")
    server = AlertmanagerServer(tmp_path, route)
    later = [an_incident(id=f"b{number}", story="s") for number in range(3)]
    # The last is news, but of the same alert.
    log = [an_incident(), an_incident(revision=2, story="s"), an_incident(revision=3, story="s"), *later]

    async def deliver():
        async with aiohttp.ClientSession() as session:
            feed = FeedSettings(alertmanagers=[server.url])
            courier = Courier(feed, Alertmanager(feed, session), Metrics())
            for offset, incident in enumerate(log):
                courier.take(offset, incident, time.time(), done=False)
                await courier.send()
                if offset == 1:
                    assert [alert["annotations"]["story"] for alert in server.firing()] == ["s"]

    server.pager.start()
    try:
        server.start()
        asyncio.run(deliver())
        wait_until(lambda: len(set(server.pages("incident"))) >= 4)
        assert len(server.firing()) == 4
    finally:
        server.stop()
        server.pager.stop()
    groups = {
        (alert["labels"]["incident"], page["groupLabels"].get("story"))
        for page in server.pager.taken
        for alert in page["alerts"]
    }
    assert groups == {("a1", None), ("b0", "s"), ("b1", "s"), ("b2", "s")}
    assert server.pages("incident").count(("firing", "a1")) == 1
