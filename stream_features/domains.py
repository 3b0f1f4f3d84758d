"""Whose a name is, by the Public Suffix List, and how common, by MISP's warning lists.

The lists come with two packages and change with them. So the router asks `name_facts` and logs the answers,
and a replay sees what the first run saw. They are read when the first name comes.
"""

from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from stream_features.arrow import text_and_ends
from stream_features.kernels import inline, kernel, mix, record
from stream_features.table import Table, find, keyed, new_table, put_all, warm

# The bits of a name's standing.
POPULAR = 1  # its domain is among the Internet's busiest
RENTED = 2  # anyone can be behind it: a cloud's tenant, a user of dynamic DNS, a bot on a chat service
LOCAL = 4  # it is under no public top-level domain, or it is a reverse lookup
REPUTATION = 8  # its domain answers mail filters or antivirus, which put their questions in names
SHARED = 16  # it is rented, and its domain is the landlord's

FACTS = record(
    name="u8",  # a hash, which can never change; 0 for no name
    domain="u8",  # the same hash of its registered domain; 0 where it has none
    standing="u1",
)

DOT = ord(".")

# What the lists say of a name.
_SUFFIX, _WILDCARD, _EXCEPTION, _REVERSE = 1, 2, 4, 8
_BUSY, _BUSY_DOMAIN, _LANDLORD, _DYNAMIC, _OPEN, _JUDGE = 16, 32, 64, 128, 256, 512
_ENTRY = keyed(marks="u2")
_RESERVED = ("example", "test", "invalid")  # they stand for public names in manuals and drills
_ANY_ADDRESS = "nip.io sslip.io"  # they answer with whatever address a name spells
_CLOUDS = "aliyuncs.com b-cdn.net core.windows.net firebaseio.com myqcloud.com"  # that neither list has
_JUDGES = (
    "abuseat.org abusix.zone barracudabrts.com barracudacentral.org cymru.com dnswl.org e5.sk mailshell.net "
    "mailspike.net mcafee.com msbl.org nessus.org rspamd.com senderbase.org senderscore.com sophosxl.com "
    "sophosxl.net sorbs.net spamcop.net spameatingmonkey.net spamhaus.net spamhaus.org surbl.org "
    "trendmicro.com uribl.com"
)


def name_facts(names: pl.Series) -> np.ndarray:
    """The FACTS of lower-case names without a final dot. Nulls give zeros."""
    return _facts(names, _lists()) if names.count() else np.zeros(len(names), FACTS)


def spelled(names: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """For kernels: name i is `text[offsets[i]:offsets[i + 1]]`."""
    text, offsets = text_and_ends(
        names.fill_null("").rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
    )
    return text.copy(), offsets.copy()


@inline
def absorb(state: np.uint64, byte: Any) -> np.uint64:
    """Names are hashed from their last byte, so that one pass gives the hash of every parent."""
    state = (state ^ np.uint64(byte)) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
    return state ^ (state >> np.uint64(29))


@inline
def is_popular(standing: Any) -> Any:
    """And run by its domain's owner."""
    return standing & (POPULAR | RENTED) == POPULAR


@inline
def owner_of(name: np.uint64, domain: np.uint64, standing: int) -> np.uint64:
    """The hash of the widest name that has one owner: the domain, or a tenant's own name."""
    return name if standing & SHARED else domain


def parent_with(name: str, hash_: int) -> str | None:
    """The name itself or a parent of it, by its hash."""
    text = np.frombuffer(bytearray(name.encode()), np.uint8)
    return text[domain_begins(text, np.uint64(hash_)) :].tobytes().decode() or None


@kernel
def domain_begins(text: np.ndarray, domain: np.uint64) -> int:
    """Where in a name the parent with that hash begins, or else its end. It needs no list."""
    state, end = np.uint64(0), len(text)
    for at in range(end - 1, -1, -1):
        state = absorb(state, text[at])
        if (at == 0 or text[at - 1] == DOT) and mix(state, end - at) == domain:
            return at
    return end


def _facts(names: pl.Series, lists: Table) -> np.ndarray:
    facts = np.zeros(len(names), FACTS)
    _look_up(*spelled(names), lists, facts)
    return facts


@kernel
def _look_up(text: np.ndarray, offsets: np.ndarray, lists: Table, facts: np.ndarray) -> None:
    warm(lists, len(facts))
    for row in range(len(facts)):
        fact, begin, end = facts[row], offsets[row], offsets[row + 1]
        state, above, owner, standing, is_wanted = np.uint64(0), 0, 0, 0, False
        for at in range(end - 1, begin - 1, -1):
            state = absorb(state, text[at])
            if at > begin and text[at - 1] != DOT:
                continue
            is_top, fact.name = fact.name == 0, mix(state, end - at)
            marks: Any = np.int64(lists.rows[find(lists, fact.name)].marks)
            if (is_top and not marks & (_SUFFIX | _WILDCARD)) or marks & _REVERSE:
                standing |= LOCAL
            if above & (_LANDLORD | _DYNAMIC):
                standing |= RENTED
            if marks & _EXCEPTION or not (is_top or marks & _SUFFIX or above & _WILDCARD):
                if is_wanted or marks & _EXCEPTION:
                    fact.domain, owner, is_wanted = fact.name, marks, False
            else:  # a public suffix, so the next label is the owner's. No top-level domain is a number.
                fact.domain, owner = 0, 0
                is_wanted = not (is_top and ord("0") <= text[at] <= ord("9"))
            above = marks
        if owner & _BUSY_DOMAIN and not owner & _DYNAMIC:
            standing |= POPULAR
        if above & _BUSY:  # a tenant that the whole Internet uses
            standing &= ~RENTED
        standing |= RENTED * (above & _OPEN > 0) | REPUTATION * (owner & _JUDGE > 0)
        is_shared = standing & RENTED and owner & (_BUSY_DOMAIN | _LANDLORD | _DYNAMIC | _OPEN)
        fact.standing = standing | SHARED if is_shared else standing


@cache
def _lists() -> Table:
    rules = pl.DataFrame(_suffix_rules(), schema={"name": pl.String, "marks": pl.UInt16}, orient="row")
    suffixes = _facts(rules["name"], new_table(_ENTRY, 1))["name"], rules["marks"].to_numpy()
    by_suffix = _table([suffixes])
    busy = _facts(pl.concat([_warning_list("cisco_top20k"), _warning_list("tranco10k")]), by_suffix)
    trusted = _warning_list("lots-project")  # "living off trusted sites"; a dot marks those that let names
    lets = trusted.str.starts_with(".")
    listed = {
        _LANDLORD: trusted.filter(lets).append(pl.Series(_CLOUDS.split())),
        _OPEN: trusted.filter(~lets),
        _DYNAMIC: _warning_list("dynamic-dns").append(pl.Series(_ANY_ADDRESS.split())),
        _JUDGE: pl.Series(_JUDGES.split()),
    }
    marked = [
        (_facts(names.str.strip_prefix("."), by_suffix)["name"], mark) for mark, names in listed.items()
    ]
    domains = busy["domain"][busy["domain"] != 0]
    return _table([suffixes, (busy["name"], _BUSY), (domains, _BUSY_DOMAIN), *marked])


def _table(marked: list[tuple[np.ndarray, Any]]) -> Table:
    keys, places = np.unique(np.concatenate([keys for keys, _ in marked]), return_inverse=True)
    entries, table = np.zeros(len(keys), _ENTRY), new_table(_ENTRY, len(keys))
    entries["key"] = keys
    marks = np.concatenate([np.full(len(keys), marks, np.uint16) for keys, marks in marked])
    np.bitwise_or.at(entries["marks"], places, marks)
    put_all(table, entries)
    return table


def _suffix_rules() -> Iterator[tuple[str, int]]:
    yield from ((name, _SUFFIX) for name in _RESERVED)
    yield "arpa", _REVERSE
    private = 0
    for line in _packaged("publicsuffixlist", "public_suffix_list.dat").read_text("utf-8").splitlines():
        if "===BEGIN PRIVATE DOMAINS===" in line:
            private = _LANDLORD
        if line and not line.startswith("//"):
            # As in browsers, the parent of a wildcard is a suffix too.
            marks = {"!": _EXCEPTION, "*": _WILDCARD | _SUFFIX}.get(line[0], _SUFFIX) | private
            yield (name := line.lstrip("!*.")), marks
            if not name.isascii():
                yield ".".join(map(_punycode, name.split("."))), marks


def _punycode(label: str) -> str:
    return label if label.isascii() else "xn--" + label.encode("punycode").decode()


def _warning_list(name: str) -> pl.Series:
    path = _packaged("pymispwarninglists", f"data/misp-warninglists/lists/{name}/list.json")
    return pl.Series(msgspec.json.decode(path.read_bytes())["list"], dtype=pl.String)


def _packaged(package: str, path: str) -> Path:
    """Without importing the package, whose own loader reads all of its lists."""
    spec = find_spec(package)
    assert spec and spec.origin, f"{package} is not installed"
    return Path(spec.origin).parent / path
