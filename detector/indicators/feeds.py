"""Brings a feed's list up to date. A fetch gives the whole new list or fails, and asks only for changes."""

import asyncio
import io
import time
from dataclasses import replace

import aiohttp
import msgspec
import polars as pl
from msgspec import Raw, Struct
from yarl import URL

from detector.config.indicators import IndicatorFeed
from detector.indicators import misp, stix
from detector.indicators.entries import BAD_JSON, Listed, listed, require_few
from detector.indicators.kept import Kept, PartlyFetched
from detector.indicators.reading import read_content, unpacked
from detector.indicators.web import Client
from stream_features.errors import UserError

_TAXII = {"Accept": "application/taxii+json;version=2.1"}
_PAGE = {"limit": "1000"}  # objects. A server may send fewer
_ALL_AGAIN_EVERY = 86400  # seconds. Asking for what was added never tells of what was deleted
_MOST_PAGES = 100_000
_MOST_OBJECTS = 20_000_000
_LONGEST_FETCH = 4 * 3600
_EVENTS_AT_ONCE = 8
_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


class _Envelope(Struct):
    objects: list[Raw] | None = None
    more: bool = False
    next: str | int | None = None


def fetch(name: str, feed: IndicatorFeed, kept: Kept) -> Kept:
    """Blocks, so it needs a thread without an event loop. The frame is the same object if nothing changed."""

    async def work() -> Kept:
        # A cookie would be a credential too. The environment may name a proxy.
        session = aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar(), trust_env=True)
        async with session, asyncio.timeout(_LONGEST_FETCH):
            return await {"list": _list, "misp": _misp, "taxii": _taxii}[feed.kind](
                Client(feed, session), name, kept
            )

    try:
        return asyncio.run(work())
    except TimeoutError:
        raise UserError(f"it did not end in {_LONGEST_FETCH // 3600} hours") from None


async def _list(client: Client, name: str, kept: Kept) -> Kept:
    answer = await client.get(client.url, kept.marks)
    if answer.status == 304 and kept.marks:
        return kept
    suffix = "" if "Content-Encoding" in answer.headers else client.url.suffix  # or it is unpacked already
    if not (content := unpacked(io.BytesIO(answer.content), suffix)).strip():
        raise UserError("its answer is empty")
    found = read_content(content, name)
    marks = {asked: answer.headers[given] for given, asked in _VALIDATORS.items() if given in answer.headers}
    return Kept(found.frame, found.notes(), marks)


async def _misp(client: Client, name: str, kept: Kept) -> Kept:
    folder = _folder(client.url, misp.MANIFEST)
    stamps = misp.read_manifest((await client.get(_within(folder, misp.MANIFEST))).content)
    changed = [id_ for id_, stamp in stamps.items() if not stamp or kept.marks.get(id_) != stamp]
    turns, count, failures = asyncio.Semaphore(_EVENTS_AT_ONCE), 0, dict[str, str]()

    async def entries(id_: str) -> pl.DataFrame:
        nonlocal count
        async with turns:
            try:
                if len(failures) < 2 * _EVENTS_AT_ONCE:  # or else the server is down
                    found = misp.entries_of_file(
                        (await client.get(_within(folder, f"{id_}.json"))).content, id_
                    )
                    count = _counted(count + found.height)
                    return found
            except UserError as error:
                failures[id_] = str(error)
            failures.setdefault(id_, "not asked for")
            return misp.entries_of([])

    found = listed(pl.concat([misp.entries_of([]), *await asyncio.gather(*map(entries, changed))]), name)
    # An event that could not be had stays as it was, and is asked for again.
    outdated = [id_ for id_ in (*changed, *kept.marks.keys() - stamps.keys()) if id_ not in failures]
    marks = stamps | {id_: kept.marks.get(id_, "") for id_ in failures}
    updated = _updated(kept, outdated, found, marks)
    if not failures:
        return updated
    id_, cause = next(iter(failures.items()))
    raise PartlyFetched(f"{len(failures):,} of its events failed (first {id_}: {cause})", updated)


async def _taxii(client: Client, name: str, kept: Kept) -> Kept:
    url, marks = _within(_folder(client.url, "objects"), "objects/"), dict(kept.marks)
    is_whole = "added" not in marks or time.time() - float(marks["whole"]) >= _ALL_AGAIN_EVERY
    if is_whole:
        marks = {"whole": str(time.time())}
    query = {} if is_whole else {"added_after": marks["added"]}
    pages, seen, count = list[pl.DataFrame](), set[int](), 0
    while len(pages) < _MOST_PAGES:
        answer = await client.get(url.update_query(_PAGE | query), _TAXII)
        envelope = _envelope(answer.content)
        pages.append(stix.objects_of(envelope.objects or []))
        count = _counted(count + pages[-1].height)
        if added := answer.headers.get("X-TAXII-Date-Added-Last"):
            marks["added"] = max(added, marks.get("added", ""))
        if not envelope.more:
            objects = pl.concat(pages, rechunk=True)
            found = stix.read_objects(objects, name)
            if is_whole:
                return Kept(found.frame, found.notes(), marks)
            return _updated(kept, objects["object"].to_list(), found, marks)
        query = query | {"next": str(envelope.next)} if envelope.next else {"added_after": added or ""}
        # A server may give the same `next` for every page, so only the content tells that it goes round.
        if hash(answer.content) in seen or not (envelope.next or added):
            raise UserError("it says that there is more, but its pages do not advance")
        seen.add(hash(answer.content))
    raise UserError(f"it has more than {_MOST_PAGES:,} pages")


def _envelope(content: bytes) -> _Envelope:
    try:
        fields = msgspec.json.decode(content, type=dict[str, Raw])
        if not fields or fields.keys() & {"objects", "more"}:  # an empty one has no fields at all
            return msgspec.json.decode(content, type=_Envelope)
    except BAD_JSON:
        pass
    raise UserError("its answer is no TAXII 2.1 envelope: the URL should end in /collections/ID/")


def _updated(kept: Kept, outdated: list[str], found: Listed, marks: dict[str, str]) -> Kept:
    if not outdated:
        return replace(kept, marks=marks)
    frame = pl.concat([kept.frame.filter(~pl.col("object").is_in(outdated)), found.frame], rechunk=True)
    require_few(frame.height)
    return Kept(frame, found.notes(), marks)


def _counted(count: int) -> int:
    if count > _MOST_OBJECTS:
        raise UserError(f"it holds more than {_MOST_OBJECTS:,} objects")
    return count


def _folder(url: URL, ending: str) -> URL:
    """Users give the URL with or without its last part."""
    path = url.raw_path.rstrip("/").removesuffix(f"/{ending}")
    return url.with_path(path, encoded=True, keep_query=True)


def _within(folder: URL, name: str) -> URL:
    return folder.with_path(f"{folder.raw_path.rstrip('/')}/{name}", encoded=True, keep_query=True)
