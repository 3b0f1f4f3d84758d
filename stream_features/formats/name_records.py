"""Records that are no flows but give a name: of DNS, TLS, HTTP and DHCP. docs/names.md has the rules."""

import re
from functools import cache

import numpy as np

from stream_features.flows import (
    A_LEASE,
    A_LOOKUP,
    A_NAME,
    A_QUESTION,
    ANSWERED,
    REFUSED,
    RELAYED,
    SECOND,
    UNANSWERED,
    UNKNOWN,
)
from stream_features.formats.candidates import CLIENT, Candidates
from stream_features.formats.cells import Cells
from stream_features.formats.declaration import Format
from stream_features.formats.limits import MAX_NAME_BYTES
from stream_features.formats.numbers import ABSENT
from stream_features.formats.scan_json import Trie
from stream_features.formats.scan_names import read_answers, read_macs, read_names, read_ttls
from stream_features.formats.spans import Spans

# A record with one of these is of a kind that may give a name.
NAMING = ("query", "queries", "rcode", "server_name", "http_host", "assigned", "handshake", "dhcp_type")

DNS = 53
_NO_DNS = (137, 5353, 5355)  # NetBIOS, mDNS and LLMNR, which Zeek logs as DNS
_OF_ADDRESSES = ("", "a", "aaaa", "any", "*", "https", "svcb")  # the questions whose answers count
_CODES = {"noerror": ANSWERED, "0": ANSWERED, "nxdomain": REFUSED, "3": REFUSED, "": UNANSWERED}
_ACKNOWLEDGED = re.compile(r"^$|\back\b")
_QUESTION = {"query": "rrname", "qtype": "rrtype"}


def names_format(name: str, wrappers: tuple[str, ...] = (), **fields: str) -> Format:
    """Beside a flow's time, ends and ids, the fields are those that `_gather` and `_read` ask for."""
    spare = {field: f"no {field}" for field in ("query", "qtype", "peer_name", "peer")}
    return Format(
        name, spare | fields, wrappers=wrappers, prepare=_gather, rules=_read, spreadsheet_days=False
    )


def _gather(cells: Cells) -> None:
    """Puts each record's name in one field, and makes a lease's address both of its ends."""
    if "queries" in cells:
        _open_first_question(cells)
    if "http_host" in cells:
        # Log shippers give every record a "host" of their own, as a word or an object.
        hosts = cells["http_host"]
        is_request = (cells.has("method") | cells.has("uri")) & (hosts.text[hosts.begins] != ord("{"))
        cells.put("http_host", np.flatnonzero(~is_request), np.zeros((2, 1), np.int32))
        cells.copy("http_host", "peer_name", is_request)
    for field in ("server_name", "query"):
        cells.copy(field, "peer_name", cells.has(field))
    cells.copy("host_name", "peer_name", cells.has("assigned"))
    cells.copy(
        "uri", "peer_name", cells.has("uri") & cells.words("method", lambda method: method == "connect")
    )
    for end in ("host", "peer"):
        cells.copy("assigned", end, cells.has("assigned"))


def _open_first_question(cells: Cells) -> None:
    """Suricata 8 lists a message's questions, of which there is one."""
    (trie, targets), lists = _question_trie(), cells["queries"]
    rows = np.flatnonzero(lists.ends > 0)
    found = trie.scan(Spans(cells.data, lists.begins[rows] + 1, lists.ends[rows]), targets, len(_QUESTION))[0]
    for slot, field in enumerate(_QUESTION, 1):
        cells.put(field, rows, found[slot])


@cache
def _question_trie() -> tuple[Trie, np.ndarray]:
    trie = Trie(_QUESTION.values(), [])
    return trie, trie.targets([[key] for key in _QUESTION.values()])


def _read(candidates: Candidates) -> None:
    cells = candidates.cells
    is_lookup, is_lease = cells.has("query"), cells.has("assigned")
    candidates.about = np.where(is_lookup, A_LOOKUP, np.where(is_lease, A_LEASE, A_NAME))
    candidates.direction[:] = CLIENT
    is_relayed = _asks_a_proxy(cells)
    candidates.outcome[is_relayed] = RELAYED
    sizes, numeric = take_names(candidates)
    nameless = (sizes == 0) | (numeric & ~is_lookup & ~is_relayed)
    if is_lookup.any():
        _read_lookups(candidates, is_lookup)
        nameless |= is_lookup & (np.isin(candidates.port, _NO_DNS) | (candidates.src_port == _NO_DNS[0]))
        nameless |= is_lookup & (candidates.src_port == _NO_DNS[1]) & (candidates.port != DNS)
    if is_lease.any():
        candidates.mac = read_macs(cells["mac"].only(is_lease))
        seconds = read_ttls(cells["lease_time"])
        candidates.duration = np.where(is_lease & (seconds >= 0), seconds * SECOND, candidates.duration)
        is_given = cells.words("dhcp_type", lambda types: bool(_ACKNOWLEDGED.search(types)))
        is_given &= (candidates.mac > 0) & (candidates.host[:, 1] != 0xFFFF << 32)
        nameless = np.where(is_lease, ~is_given & ((candidates.fates == 0) | (candidates.mac == 0)), nameless)
    candidates.skip(nameless, "no_name")
    # Suricata's alerts and other events repeat what its records of these kinds have said.
    repeats = cells.words("event", lambda kind: kind not in ("", "dns", "tls", "quic", "http", "dhcp"))
    candidates.skip(repeats | ~np.logical_or.reduce([cells.has(field) for field in NAMING]), "not_a_flow")


def take_names(candidates: Candidates) -> tuple[np.ndarray, np.ndarray]:
    """Reads the field "peer_name". Returns each one's size, and whether it is only a number or an address."""
    assert candidates.about is not None
    names = candidates.cells["peer_name"].only(candidates.about > 0)
    candidates.texts["peer_name"], sizes, numeric = read_names(names, candidates.about == A_LEASE)
    limit = f"a name may have {MAX_NAME_BYTES} characters"
    candidates.reject(sizes > MAX_NAME_BYTES, "too_large", lambda _: limit)
    return sizes, numeric


def _asks_a_proxy(cells: Cells) -> np.ndarray:
    """By CONNECT, or by a whole URL in place of a path."""
    uris = cells["uri"]
    is_whole = (uris.ends - uris.begins > 5) & (uris.text[uris.begins] | 32 == ord("h"))
    is_whole &= (uris.text[uris.begins + 4] == ord(":")) & cells.has("http_host")
    return is_whole | cells.words("method", lambda method: method == "connect")


def _read_lookups(candidates: Candidates, rows: np.ndarray) -> None:
    cells, part = candidates.cells, candidates.cells.words("part", ("query", "request").__contains__)
    assert candidates.about is not None
    candidates.about[rows & part] = A_QUESTION
    outcomes = cells.words("rcode", lambda code: _CODES.get(code, UNKNOWN))
    outcomes[(outcomes == UNANSWERED) & cells.has("answers")] = ANSWERED
    candidates.outcome[rows] = np.where(part, UNKNOWN, outcomes)[rows]

    wanted = rows & cells.words("qtype", _OF_ADDRESSES.__contains__)
    candidates.texts["answers"] = read_answers(cells["answers"].only(wanted))
    if "part" in cells:  # Suricata's answers are objects that hold their TTLs
        cells.copy("answers", "ttls", ~cells.has("ttls"))
    ttls = read_ttls(cells["ttls"].only(wanted))
    candidates.duration = np.where(ttls >= 0, ttls * SECOND, ABSENT)

    # Some sensors log an answer as a packet from the resolver.
    unsure = (candidates.port < 0) & cells.words("part", lambda part: part == "response")
    turned = np.flatnonzero(rows & (candidates.port != DNS) & ((candidates.src_port == DNS) | unsure))
    for ours, theirs in ((candidates.host, candidates.peer), (candidates.src_port, candidates.port)):
        ours[turned], theirs[turned] = theirs[turned], ours[turned]
