"""What an analyst can do. The pages, the API and the command line all come through here."""

import asyncio
import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, Literal

from msgspec.structs import replace
from pydantic import BeforeValidator, Field

from detector.config.detection import Expiry, SuppressionRule
from detector.config.section import Section
from detector.records.answers import narrowest_rule, uncovered
from detector.records.commands import Command, StoryVerdict, Suppress, Undo, Verdict
from detector.records.incident import Incident, Reason, Word, behaviour, incident_id, telling
from detector.records.story import Story
from detector.triage.items import Entry
from detector.triage.pivots import is_roll_up
from detector.triage.search import Search, validated
from detector.triage.sources import Source
from detector.triage.store import Store
from detector.triage.units import parse_time
from detector.triage.wording import failure, named_peers
from stream_features.errors import UserError

LATEST_EXPIRY = datetime.max.replace(tzinfo=UTC)


class NotFound(UserError):
    pass


class Outdated(UserError):
    pass


class NotSent(UserError):
    pass


class Note(Section):
    author: str = Field("", max_length=100)
    comment: str = Field("", max_length=2000)


class VerdictRequest(Note):
    verdict: Word
    scope: Literal["peers", "any_peer", "every_host"] = "peers"
    # What the analyst saw, so that the verdict cannot fall on something else.
    opening: int | None = None
    seen: str | None = None  # a fingerprint


class StoryVerdictRequest(Note):
    verdict: Word
    seen: str | None = None  # a fingerprint


class SuppressRequest(Note, SuppressionRule):
    expires: Annotated[Expiry, BeforeValidator(partial(parse_time, ahead=True))] | None = None


def fingerprint(incident: Incident) -> str:
    """Changes when the incident tells of another behaviour or peer. A sweep's network may go on growing."""
    told = (
        (behaviour(reason), [peer for peer in named_peers(reason) if "/" not in peer])
        for reason in telling(incident.reasons)
    )
    return incident_id(*sorted(map(repr, told)))


def story_fingerprint(story: Story) -> str:
    """Changes when an incident joins it, or it tells of another kind of thing."""
    return incident_id(len(story.incidents), *sorted({step.kind for step in story.timeline}))


def _verdict_on(incident: Incident, word: Word) -> Verdict:
    """One of a story's thousands, so its reasons keep only what a verdict needs."""
    reasons = [replace(reason, text="", measures=[], chart=None, answered=[]) for reason in incident.reasons]
    where = {
        "incident": incident.id,
        "opening": incident.opening,
        "host": incident.host,
        "site": incident.site,
    }
    return Verdict(id="", verdict=word, reasons=reasons, **where)  # type: ignore[arg-type]


def _check(request: VerdictRequest, incident: Incident) -> None:
    if request.opening not in (None, incident.opening):
        raise Outdated(
            f"nothing was saved: the incident is now at opening {incident.opening}, so read it again"
        )
    if request.verdict != "expected":
        if request.scope != "peers":
            raise UserError("scope: only the verdict expected has one")
    elif is_roll_up(incident):
        raise UserError("a roll-up has no one host whose habit this could be: suppress its reason instead")
    elif request.seen not in (None, fingerprint(incident)):
        raise Outdated("nothing was saved: the incident now tells of something else, so read it again")
    elif request.scope == "every_host" and not all(map(named_peers, telling(incident.reasons))):
        raise UserError(
            "scope: the incident does not name its peers, so every host would be excused with any"
        )


class Triage:
    def __init__(self, store: Store, source: Source) -> None:
        self.store = store
        self.source = source

    async def catch_up(self) -> None:
        async for item in self.source.follow(live=False):
            self.store.add(item)

    def incident(self, id: str) -> Incident:
        if incident := self.store.incident(id):
            return incident
        raise NotFound(f"no incident has the id {id}")

    async def judge(self, id: str, fields: Mapping[str, Any]) -> Command:
        request = validated(VerdictRequest, fields)
        incident = self.incident(id)
        _check(request, incident)
        return await self.send(
            Verdict,
            **request.model_dump(exclude={"opening", "seen"}),
            incident=incident.id,
            opening=incident.opening,
            host=incident.host,
            site=incident.site,
            machine=incident.machine,
            reasons=[replace(reason, chart=None) for reason in incident.reasons],
        )

    def story(self, id: str) -> Story:
        if story := self.store.story(id):
            return story
        raise NotFound(f"no story has the id {id}")

    async def judge_story(self, id: str, fields: Mapping[str, Any]) -> Command:
        """An incident that has been answered the other way keeps its verdict, unless all have been."""
        request, story = validated(StoryVerdictRequest, fields), self.story(id)
        if request.verdict == "expected" and request.seen not in (None, story_fingerprint(story)):
            raise Outdated("nothing was saved: the story has grown, so read it again")
        opposite = {"threat": "expected", "expected": "threat"}.get(request.verdict, "")
        verdicts = []
        for incident in self.store.every_match(Search(q=story.id, status="all")):
            if incident.verdict != opposite or story.verdict == opposite:
                verdicts.append(_verdict_on(incident, request.verdict))
            await asyncio.sleep(0)  # pages are served meanwhile
        note = request.model_dump(exclude={"seen"})
        sent = await self.send(StoryVerdict, **note, story=story.id, verdicts=verdicts)
        return replace(sent, verdicts=[])

    def offer(self, incident: Incident) -> tuple[dict[str, str | int], list[Reason]]:
        """The narrowest rule for its next reason, and the reasons that would then keep it open."""
        entries = self.store.suppressions()
        rules = [entry.command for entry in entries if isinstance(entry.command, Suppress)]
        fields: dict[str, Any] = narrowest_rule(incident, rules)
        return fields, uncovered(incident, [*rules, Suppress(id="", **fields)])

    async def suppress(self, fields: Mapping[str, Any]) -> Command:
        """With `incident`, the fields that are not given are those of the narrowest rule for it."""
        given = {name: value for name, value in fields.items() if value not in ("", None)}
        id = given.pop("incident", None)
        request = validated(SuppressRequest, (self.offer(self.incident(str(id)))[0] if id else {}) | given)
        if request.expires and request.expires <= datetime.now(UTC):
            raise UserError(f"expires: {request.expires:%Y-%m-%d %H:%M %Z} has already passed")
        if request.expires and request.expires > LATEST_EXPIRY:
            raise UserError("expires: leave it out for a rule that never ends")
        return await self.send(Suppress, **request.model_dump())

    async def undo(self, id: str, fields: Mapping[str, Any]) -> Command:
        request = validated(Note, fields)
        entry = self.store.entry(id)
        if entry is None:
            hint = ": a rule from the configuration is removed there" if id.startswith("config-") else ""
            raise NotFound(f"no verdict or suppression has the id {id}{hint}")
        if entry.state in ("undone", "lost"):
            raise UserError(f"{id} is already {entry.state}")
        if not isinstance(entry.command, Suppress | Verdict | StoryVerdict):
            raise UserError(f"{id} is neither a verdict nor a suppression")
        return await self.send(Undo, **request.model_dump(), target=id)

    async def send(self, kind: type[Command], **fields: Any) -> Command:
        command = kind(id=secrets.token_hex(6), at=datetime.now(UTC), **fields)
        try:
            await self.source.send(command)
        except (UserError, OSError) as error:
            raise NotSent(f"nothing was saved: {failure(error)}") from error
        self.store.add(Entry(command, "sent"))
        self.store.commit()
        return command
