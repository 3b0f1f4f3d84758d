"""A host's lookups in plain words."""

import numpy as np

from detector.signals.dns.tables import EXAMPLES
from detector.signals.links.wording import counted, span
from stream_features.flows import SECOND
from stream_features.networks import address_text

_SHOWN = 60  # characters of an example
_FOR_OTHERS = "; it seems to ask for other hosts, so its own log may name the client"


def server_of(case: np.void) -> str:
    return address_text(case["peer_hi"], case["peer_lo"])


def domain_of(under: np.void) -> str | None:
    size = int(under["domain_size"])
    return _text(under["example"].tobytes().rstrip(b"\0")[-size:]) if size else None


def tunnel(under: np.void, others: int, for_others: bool) -> str:
    domain, example = domain_of(under), _text(under["example"].tobytes())
    names = int(float(f"{under['count']:.2g}"))
    text = f"has looked up about {names:,} different names{f' under {domain}' if domain else ''}"
    text += f" in {_length(under)}, such as {example if len(example) <= _SHOWN else '…' + example[-_SHOWN:]}"
    if under["direct"]:
        text += f"; it sends them straight to {server_of(under)}"
    text += f"; {counted(others, 'other host')} {'do' if others > 1 else 'does'} that"
    return text + _FOR_OTHERS * for_others


def generated(host: np.void, for_others: bool) -> str:
    *failed, found = (_text(example.tobytes()) for example in host["examples"])
    text = f"has looked up {host['count']:,.0f} new domains that do not exist in {_length(host)}"
    text += f", such as {', '.join(filter(None, failed[:EXAMPLES]))}"
    return text + f"; among them {found} did resolve" * bool(found) + _FOR_OTHERS * for_others


def _length(case: np.void) -> str:
    return span((case["last"] - case["first"]) / SECOND)


def _text(stored: bytes) -> str:
    return stored.partition(b"\0")[0].decode(errors="ignore")
