"""The stage after the shards, on notes alone."""

from random import Random

import pytest

from detector.incidents.stories.joining import Stories
from detector.incidents.stories.notes import HOUR, MINUTE, Deed, Note, Notes, Reach, StoredStories


def note(number, kind="sweep", minute=0, lasts=30, service="tcp/445", peer="", site=None, home=True, **more):
    deed = Deed(kind, service, peer, minute * MINUTE, (minute + lasts) * MINUTE, **more)
    return Note(f"i{number}", 1, deed.began, f"10.0.{number // 250}.{number % 250}", site, home, (deed,))


def after(*notes, reaches=(), stories=None, clock=0):
    return (stories or Stories(32, StoredStories())).advance([Notes(list(notes), list(reaches))], clock)


def groups(stories):
    found = {}
    for id_, member in stories.stored.members.items():
        found.setdefault(member.story, []).append(int(id_[1:]))
    return sorted(sorted(numbers) for story, numbers in found.items() if story)


@pytest.mark.parametrize(
    ("kind", "service", "minutes", "lasts", "joined"),
    [
        ("sweep", "tcp/445", (0, 29), 1, True),
        ("sweep", "tcp/445", (0, 31), 600, False),
        ("sweep", "tcp/445", (0, 300, 500), 600, True),
        ("sweep", "tcp/445", (0, 300, 500), 60, False),
        ("sweep", "tcp/445", (0, 400, 800), 6000, False),
        ("sweep", "tcp/443", (0, 1), 30, False),
        ("lateral", "tcp/445", (0, 1), 30, False),
        ("lateral", "tcp/445", (0, 1, 2), 30, True),
        ("download", "tcp/445", (0, 1, 2), 30, False),
        ("flood", "tcp/443", (0, 1, 2), 30, False),
    ],
)
def test_how_many_hosts_must_begin_what_and_how_soon(kind, service, minutes, lasts, joined):
    notes = [note(n, kind, minute, lasts, service) for n, minute in enumerate(minutes)]
    assert groups(after(*notes)) == [list(range(len(minutes)))] * joined


@pytest.mark.parametrize(
    ("one", "other", "joined"),
    [
        ({"peer": "192.0.2.1", "domain": "a.example"}, {"peer": "192.0.2.2", "domain": "a.example"}, True),
        ({"peer": "192.0.2.1", "domain": "a.example"}, {"peer": "192.0.2.1", "domain": "b.example"}, False),
        ({"peer": "192.0.2.1", "domain": "a.example", "rare_peer": True}, {"peer": "192.0.2.1"}, True),
        ({"peer": "192.0.2.1"}, {"peer": "192.0.2.1", "kind": "upload"}, True),
        ({"peer": "192.0.2.1", "kind": "upload"}, {"peer": "192.0.2.1", "kind": "upload"}, False),
        ({"peer": "192.0.2.1", "kind": "dns_tunnel"}, {"peer": "192.0.2.1", "kind": "dns_tunnel"}, False),
    ],
    ids=["one domain", "shared hosting", "a rare address", "a drop", "no controller", "one resolver"],
)
def test_what_counts_as_the_same_controller(one, other, joined):
    notes = [note(n, minute=900 * n, **{"kind": "beacon"} | fields) for n, fields in enumerate((one, other))]
    assert groups(after(*notes)) == [[0, 1]] * joined


def test_outside_scanners_are_not_joined_and_a_reach_stays_within_its_site():
    assert not groups(after(*(note(n, home=False) for n in range(5))))
    guesser = note(0, "burst", home=False, site="a")
    reach = Reach("i0", "a", "10.0.0.1", "tcp/22", 0, MINUTE)
    for site, expected in (("a", [[0, 1]]), ("b", [])):
        assert groups(after(guesser, note(1, "upload", 5, site=site), reaches=[reach])) == expected


def test_waves_are_the_same_in_whatever_order_their_news_comes():
    for seed in range(20):
        rng = Random(seed)
        notes = [note(n, minute=rng.randrange(2000), service=f"tcp/{rng.randrange(2)}") for n in range(40)]
        stories = None
        for each in rng.sample(notes, len(notes)):
            stories = after(each, stories=stories)
        assert groups(stories) == groups(after(*notes)) != []


def test_the_state_is_bounded_costs_nothing_without_news_and_empties():
    outsiders = [note(n, home=False) for n in range(2, 1000)]
    reaches = [Reach("i0", None, f"10.9.{n // 250}.{n % 250}", "tcp/22", n, n) for n in range(1000)]
    stories = after(*outsiders, reaches=reaches, stories=after(note(0), note(1)), clock=1).advance([], 2)
    assert (len(stories.stored.members), len(stories.stored.reaches)) == (256, 256)
    assert groups(stories) == [[0, 1]] and stories.advance([], HOUR) is stories
    assert groups(stories.advance([], 71 * HOUR)) == [[0, 1]]
    forgotten = stories.advance([], 73 * HOUR).stored
    assert not (forgotten.members or forgotten.reaches)
