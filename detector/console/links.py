"""Makes links of the addresses and names in a page."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import urlencode

from markupsafe import Markup

from detector.records.incident import Reason
from stream_features.networks import parse_network
from stream_features.text import printable

_IPV4 = r"\d{1,3}(?:\.\d{1,3}){3}"
_IPV6 = r"[0-9a-f]{0,4}(?::[0-9a-f]{0,4}){1,6}:(?:[0-9a-f]{1,4}|(?<=::))"
_ADDRESS = rf"(?:{_IPV4}|{_IPV6})(?:/\d{{1,3}})?"


def lookup_url(term: str) -> str:
    return "/lookup?" + urlencode({"q" if _is_network(term) else "name": term}, safe=":/", errors="replace")


def link(term: str, wanted: bool = True) -> Markup:
    """The page of an address, a network or a name. A report has no such pages."""
    if not wanted:
        return Markup("<bdi>{}</bdi>").format(printable(term))
    return Markup('<a class="term" href="{}"><bdi>{}</bdi></a>').format(lookup_url(term), printable(term))


def linked(text: str, wanted: bool = True, names: Iterable[str | None] = ()) -> Markup:
    """A sentence, with a link for each address in it and for each of these names."""
    known = sorted(set(filter(None, names)), key=len, reverse=True)
    terms = "|".join([*map(re.escape, known), _ADDRESS])
    pieces = re.split(rf"(?<![\w.:-])({terms})(?![\w-]|[.:]\w)", text)
    return Markup("").join(
        link(piece, wanted) if index % 2 and (piece in known or _is_network(piece)) else printable(piece)
        for index, piece in enumerate(pieces)
    )


def names_in(reasons: Sequence[Reason]) -> list[str | None]:
    listed = (reason.indicator.value for reason in reasons if reason.indicator)
    return [*(name for reason in reasons for name in (reason.peer_name, reason.domain)), *listed]


def _is_network(text: str) -> bool:
    try:
        parse_network(text)
    except ValueError:
        return False
    return True
