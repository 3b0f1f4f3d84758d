"""Which flagged flows a suppression mutes. They gather their evidence apart from the host's other flows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from detector.records.commands import Suppress
from detector.records.times import to_micros
from detector.signals.answers import rule_key
from detector.signals.density.wording import KINDS
from stream_features.kernels import inline, record
from stream_features.networks import network_bits
from stream_features.packing import contains
from stream_features.services import port_of
from stream_features.sites import site_code

RULE = record(
    host=("u8", 4),  # a network; all zeros matches every address
    peer=("u8", 4),
    expires="i8",
    key="u8",
    site="u4",  # 0 matches all
    port="i4",  # -1 matches all
    level="i4",  # that names the reason; -1 matches all
)
_NEVER = np.iinfo(np.int64).max


def compile_rules(rules: Sequence[Suppress]) -> np.ndarray:
    return np.array(
        [
            (
                network_bits(rule.host or "::/0"),
                network_bits(rule.peer or "::/0"),
                _until(rule),
                rule_key(rule),
                site_code(rule.site),
                -1 if rule.port is None else rule.port,
                -1 if rule.reason is None else (*KINDS, rule.reason).index(rule.reason),
            )
            for rule in rules
        ],
        RULE,
    )


def _until(rule: Suppress) -> int:
    if rule.domain:  # it matches no flow here: the ledger applies it to reasons, which have names
        return -_NEVER
    return to_micros(rule.expires) if rule.expires else _NEVER


@inline
def matching_rule(rules: np.ndarray, flow: Any, level: int) -> int:
    """The first rule that mutes the flow, or -1."""
    for index in range(len(rules)):
        rule = rules[index]
        if (
            contains(rule.host, flow.host_hi, flow.host_lo)
            and contains(rule.peer, flow.peer_hi, flow.peer_lo)
            and (rule.site == 0 or rule.site == flow.site)
            and (rule.port < 0 or rule.port == port_of(flow.service))
            and (rule.level < 0 or rule.level == level)
            and flow.start <= rule.expires
        ):
            return index
    return -1
