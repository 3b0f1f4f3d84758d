"""ATT&CK techniques that a reason's shape suggests."""

from collections.abc import Sequence

from detector.records.incident import Reason, Technique

_TECHNIQUES = {
    "T1018": ("Remote System Discovery", "Discovery"),
    "T1021.001": ("Remote Services: Remote Desktop Protocol", "Lateral Movement"),
    "T1021.002": ("Remote Services: SMB/Windows Admin Shares", "Lateral Movement"),
    "T1021.004": ("Remote Services: SSH", "Lateral Movement"),
    "T1046": ("Network Service Discovery", "Discovery"),
    "T1048": ("Exfiltration Over Alternative Protocol", "Exfiltration"),
    "T1071": ("Application Layer Protocol", "Command and Control"),
    "T1071.004": ("Application Layer Protocol: DNS", "Command and Control"),
    "T1110": ("Brute Force", "Credential Access"),
    "T1498": ("Network Denial of Service", "Impact"),
    "T1595": ("Active Scanning", "Reconnaissance"),
}
_LOGINS = (21, 22, 23, 110, 143, 445, 1433, 3306, 3389, 5432, 5900)
_FLOOD = 10.0  # flows a second

# The first row that fits a reason gives its techniques. None fits anything.
_HINTS: tuple[tuple[str, bool | None, Sequence[int] | None, float, tuple[str, ...]], ...] = (
    # kind, home, ports, least rate, techniques
    ("sweep", False, None, 0, ("T1595",)),
    ("sweep", True, (25, 465, 587), 0, ()),  # bulk mail is not discovery
    ("sweep", True, (139, 445), 0, ("T1046", "T1021.002")),
    ("sweep", True, (3389,), 0, ("T1046", "T1021.001")),
    ("sweep", True, (22,), 0, ("T1046", "T1021.004")),
    ("sweep", True, None, 0, ("T1046", "T1018")),
    ("port_scan", False, None, 0, ("T1595",)),
    ("port_scan", True, None, 0, ("T1046",)),
    ("burst", None, _LOGINS, 0, ("T1110",)),
    ("burst", None, None, _FLOOD, ("T1498",)),
    ("burst", True, (53,), 0, ("T1071.004",)),
    ("regular", True, None, 0, ("T1071",)),
    ("upload", True, None, 0, ("T1048",)),
    ("background_scan", None, None, 0, ("T1595",)),
)


def techniques_for(reasons: Sequence[Reason], home: bool) -> list[Technique]:
    found = dict.fromkeys(id_ for reason in reasons for id_ in _hinted(reason, home))
    return [
        Technique(
            id=id_,
            name=_TECHNIQUES[id_][0],
            tactic=_TECHNIQUES[id_][1],
            url=f"https://attack.mitre.org/techniques/{id_.replace('.', '/')}/",
        )
        for id_ in found
    ]


def _hinted(reason: Reason, home: bool) -> tuple[str, ...]:
    rate = reason.measures[0].value / reason.window if reason.measures else 0
    for kind, zone, ports, least_rate, ids in _HINTS:
        if (
            kind == reason.kind
            and zone in (None, home)
            and (not ports or reason.port in ports)
            and rate >= least_rate
        ):
            return ids
    return ()
