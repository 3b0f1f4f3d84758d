import asyncio
import shutil
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest
from msgspec.structs import replace

from detector.records.story import Story
from detector.triage.actions import Outdated, Triage, story_fingerprint
from detector.triage.items import AllCommands
from detector.triage.search import Search
from detector.triage.store import Store
from tests.detector.triage.examples import NOON, incident, reason
from tests.detector.triage.test_database import RELEASED

STORY, OTHER = "s1-00000000000000a0", "s1-00000000000000b0"


def member(number, story=STORY, **fields):
    at = NOON + timedelta(seconds=number)
    return incident(
        f"{0xA0 + number:016x}", f"10.1.{number // 200}.{number % 200}", at, story=story, **fields
    )


class Sink:
    def __init__(self):
        self.sent = []

    async def send(self, command):
        self.sent.append(command)


def triage_of(*incidents):
    triage = Triage(Store(), Sink())
    for each in incidents:
        triage.store.add(each)
    return triage


def rows(store, **search):
    return [row.id for row in store.queue(Search(**search)).incidents]


def test_a_story_stands_where_its_most_urgent_incident_would_and_pages_hold_each_row_once():
    alone = [incident(f"x{n}", severity=severity) for n, severity in enumerate(["critical", "medium", "low"])]
    store = triage_of(
        *alone, *(member(n, severity="low") for n in range(300)), member(300, severity="high")
    ).store
    assert rows(store) == ["x0", STORY, "x1", "x2"] and store.queue(Search()).total == 4
    assert [rows(store, limit=2, offset=offset) for offset in (0, 2)] == [["x0", STORY], ["x1", "x2"]]
    assert rows(store, severity="critical") == ["x0"] and rows(store, sort="newest")[0] == STORY
    assert rows(store, q="10.1.0.7") == [member(7).id]
    assert store.search(Search(q=STORY)).total == 301 and store.search(Search()).total == 304


def test_a_story_follows_its_incidents_through_growth_a_merge_and_pruning():
    store = triage_of(member(0), member(16, OTHER), member(17, OTHER)).store
    assert not isinstance(store.story(STORY), Story) and set(rows(store)) == {member(0).id, OTHER}
    store.add(member(1, severity="critical", status="closed"))
    assert store.story(STORY).severity == "critical"
    for number in (16, 17):
        store.add(member(number, revision=2))
    assert rows(store) == [STORY] and store.story(OTHER).incidents == [member(n).id for n in (0, 1, 16, 17)]
    store.prune(days=90, most=3)
    assert store.story(STORY).severity == "medium"


def test_a_verdict_on_a_story_spares_what_was_answered_otherwise_and_what_comes_later():
    triage = triage_of(*map(member, range(3)))
    store = triage.store

    def verdicts():
        return [store.incident(member(number).id).verdict for number in range(3)]

    asyncio.run(triage.judge(member(0).id, {"verdict": "threat"}))
    seen = story_fingerprint(store.story(STORY))
    asyncio.run(triage.judge_story(STORY, {"verdict": "expected", "seen": seen}))
    assert verdicts() == ["threat", "expected", "expected"] and len(store.audit()) == 2
    assert [entry.command.story for entry in store.verdicts(member(1).id)] == [STORY]

    store.add(triage.source.sent[1])  # as the source repeats it
    store.add(member(1, revision=2, reasons=[reason(), reason(kind="upload", port=443)]))
    store.add(member(3))
    assert verdicts() == ["threat", None, "expected"] and store.incident(member(3).id).verdict is None
    with pytest.raises(Outdated):
        asyncio.run(triage.judge_story(STORY, {"verdict": "expected", "seen": seen}))

    store.add(AllCommands({triage.source.sent[0].id}, asked_at=float("inf")))
    assert verdicts() == ["threat", None, None]


def test_the_released_database_takes_stories_after_its_migration(tmp_path):
    path = Path(shutil.copy(RELEASED, tmp_path))
    with closing(Store(path)) as store:
        (old,) = store.every_match(Search(status="threat"))
        store.add(replace(old, revision=old.revision + 1, story=STORY))
        store.add(member(1))
    with closing(Store(path)) as store:
        assert set(store.story(STORY).incidents) == {old.id, member(1).id}
        assert store.incident(old.id).verdict == "threat"
