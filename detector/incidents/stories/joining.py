"""Which incident is in which story: a pure function of all shards' notes."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from detector.incidents.stories.notes import HOUR, Member, Note, Notes, Reach, StoredStories
from detector.incidents.stories.ties import Index
from detector.records.story import story_id
from detector.records.ties import Tie

_REMEMBERED = 72 * HOUR  # after a story's last news, so that it lasts a weekend
_MEMBERS_A_MB = 8  # of `memory_mb`, and as many reaches


class Stories:
    """Immutable. An epoch without news costs nothing, and one with news a pass over the members."""

    def __init__(self, memory_mb: int, stored: StoredStories) -> None:
        self._memory_mb, self.stored = memory_mb, stored

    def advance(self, news: Sequence[Notes], clock: int) -> "Stories":
        old = self.stored
        if not news and not (old.members and clock - old.swept >= 6 * HOUR):
            return Stories(self._memory_mb, replace(old, changed=[])) if old.changed else self
        members = dict(old.members)
        for note in (note for part in news for note in part.notes):
            known = members.get(note.incident)
            note = replace(note, invited=known.note.invited) if known and not note.invited else note
            members[note.incident] = replace(known, note=note, heard=clock) if known else Member(note, clock)
        most = self._memory_mb * _MEMBERS_A_MB
        members = _remembered(members, clock, most)
        reaches = _latest([*old.reaches, *(r for part in news for r in part.reaches)], members, most)
        changed = _join(members, Index(members, reaches)) if news else []
        # An invitation was given on older news, so it may have to be taken back.
        changed += [note.incident for part in news for note in part.notes if note.invited]
        return Stories(self._memory_mb, StoredStories(members, reaches, changed, clock))

    def invitation(self, note: Note) -> tuple[str, Tie] | None:
        """The story that an incident is likely to join once the others hear of it, if that exists already."""
        if self.stored.members:
            for tie in self._index.ties(note):
                if story := self.stored.members[tie.incident].story:
                    return story, tie
        return None

    @cached_property
    def _index(self) -> Index:
        return Index(self.stored.members, self.stored.reaches)


def _remembered(members: dict[str, Member], clock: int, most: int) -> dict[str, Member]:
    """A story is forgotten whole, as a member left behind would miss a later merge."""
    heard: dict[str, int] = defaultdict(int)
    for id_, member in members.items():
        heard[member.story or id_] = max(heard[member.story or id_], member.heard)
    kept = [id_ for id_, member in members.items() if clock - heard[member.story or id_] < _REMEMBERED]
    if len(kept) > most:  # no number of outsiders may push out a home host
        kept = sorted(kept, key=lambda id_: (members[id_].note.home, members[id_].heard))[-most:]
    return {id_: members[id_] for id_ in kept}


def _latest(reaches: list[Reach], members: dict[str, Member], most: int) -> list[Reach]:
    latest = {(r.incident, r.peer, r.began): r for r in reaches if r.incident in members}
    return list(latest.values())[-most:]


def _join(members: dict[str, Member], index: Index) -> list[str]:
    """Gives the members their ties and stories. Returns those that it changed."""
    before, groups = dict(members), _Groups()
    for id_, member in before.items():
        ties = {tie.kind: tie for tie in member.ties}
        for tie in index.ties(member.note):
            ties.setdefault(tie.kind, tie)
            groups.unite(member.story or id_, before[tie.incident].story or tie.incident)
        if len(ties) > len(member.ties):
            members[id_] = replace(member, ties=tuple(ties.values()))

    together: dict[str, list[Member]] = defaultdict(list)
    for id_, member in members.items():
        if (member.story or id_) in groups:
            together[groups.leader(member.story or id_)].append(member)
    for group in together.values():
        story = _name(group)
        members.update((m.note.incident, replace(m, story=story)) for m in group if m.story != story)
    return [id_ for id_, member in members.items() if member is not before[id_]]


def _name(group: list[Member]) -> str:
    """Where stories merge, the largest keeps its id, and among equals the oldest."""
    group = sorted(group, key=lambda member: (member.note.opened, member.note.incident))
    sizes: dict[str, int] = defaultdict(int)
    for member in group:
        if member.story:
            sizes[member.story] += 1
    first = group[0].note
    return max(sizes, key=sizes.__getitem__) if sizes else story_id(first.incident, first.opening)


class _Groups(dict[str, str]):
    """Union-find over the ids of stories, and of incidents that are in none."""

    def leader(self, id_: str) -> str:
        while (parent := self.setdefault(id_, id_)) != id_:
            self[id_] = self[parent]
            id_ = parent
        return id_

    def unite(self, one: str, other: str) -> None:
        if one != other:
            self[self.leader(one)] = self.leader(other)
