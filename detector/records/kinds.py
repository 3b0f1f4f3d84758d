"""The kinds of reason: what each is called, which ATT&CK techniques it suggests, and what to do next."""

from collections.abc import Sequence
from typing import NamedTuple

from detector.records.incident import Reason, Technique

_TECHNIQUES = {
    "T1018": ("Remote System Discovery", "Discovery"),
    "T1021": ("Remote Services", "Lateral Movement"),
    "T1021.001": ("Remote Services: Remote Desktop Protocol", "Lateral Movement"),
    "T1021.002": ("Remote Services: SMB/Windows Admin Shares", "Lateral Movement"),
    "T1021.003": ("Remote Services: Distributed Component Object Model", "Lateral Movement"),
    "T1021.004": ("Remote Services: SSH", "Lateral Movement"),
    "T1021.005": ("Remote Services: VNC", "Lateral Movement"),
    "T1021.006": ("Remote Services: Windows Remote Management", "Lateral Movement"),
    "T1039": ("Data from Network Shared Drive", "Collection"),
    "T1046": ("Network Service Discovery", "Discovery"),
    "T1048": ("Exfiltration Over Alternative Protocol", "Exfiltration"),
    "T1071": ("Application Layer Protocol", "Command and Control"),
    "T1071.001": ("Application Layer Protocol: Web Protocols", "Command and Control"),
    "T1071.004": ("Application Layer Protocol: DNS", "Command and Control"),
    "T1078": ("Valid Accounts", "Initial Access"),
    "T1095": ("Non-Application Layer Protocol", "Command and Control"),
    "T1110": ("Brute Force", "Credential Access"),
    "T1110.003": ("Brute Force: Password Spraying", "Credential Access"),
    "T1213": ("Data from Information Repositories", "Collection"),
    "T1498": ("Network Denial of Service", "Impact"),
    "T1568.002": ("Dynamic Resolution: Domain Generation Algorithms", "Command and Control"),
    "T1571": ("Non-Standard Port", "Command and Control"),
    "T1572": ("Protocol Tunneling", "Command and Control"),
    "T1595": ("Active Scanning", "Reconnaissance"),
}
LOGINS = (21, 22, 23, 110, 143, 445, 1433, 3306, 3389, 5432, 5900)


class Hint(NamedTuple):
    """Techniques, and when they apply."""

    techniques: tuple[str, ...]
    home: bool | None = None
    ports: Sequence[int] = ()
    least_rate: float = 0  # flows a second

    def fits(self, reason: Reason, home: bool) -> bool:
        flows = next((measure.value for measure in reason.measures if measure.unit == "flows"), 0)
        return (
            self.home in (None, home)
            and (not self.ports or reason.port in self.ports)
            and flows >= self.least_rate * reason.window
        )


class Kind(NamedTuple):
    id: str
    title: str  # fixed, so that a SIEM can group alerts by it
    hints: Sequence[Hint] = ()  # the first that fits gives the techniques
    next_steps: Sequence[str] = ()
    covered_by: Sequence[str] = ()  # an answer for these kinds is about the same flows, so it holds here too
    roll_up: bool = False  # it stands for many hosts, and names only the heaviest
    grave: bool = False  # it leads its incident, which is high at least


KINDS: dict[str, Kind] = {}


def declare(*kinds: Kind) -> None:
    KINDS.update((kind.id, kind) for kind in kinds)


def kind_of(id_: str) -> Kind:
    """A kind that only a newer rhowatch knows still has a title."""
    return KINDS.get(id_) or Kind(id_, id_.replace("_", " ").capitalize())


def techniques_for(reasons: Sequence[Reason], home: bool) -> list[Technique]:
    found: dict[str, None] = {}
    for reason in reasons:
        fitting = (hint.techniques for hint in kind_of(reason.kind).hints if hint.fits(reason, home))
        found |= dict.fromkeys(next(fitting, ()))
    return [
        Technique(
            id=id_,
            name=_TECHNIQUES[id_][0],
            tactic=_TECHNIQUES[id_][1],
            url=f"https://attack.mitre.org/techniques/{id_.replace('.', '/')}/",
        )
        for id_ in found
    ]


_WHICH_PROGRAM = "Find the program and the account behind the sample flows on the host."
_WHOSE_PEER = "Find out who owns the peer, and which name the host looked up for it."
_CONTROL_HINTS = (
    Hint(("T1071.001",), ports=(80, 443, 8080, 8443)),
    Hint(("T1071.004",), ports=(53,)),
    Hint(("T1071", "T1571"), ports=range(1024, 65536)),
    Hint(("T1071",), ports=range(1024)),
    Hint(("T1095",)),
)
declare(
    Kind(
        "sweep",
        "Network sweep",
        [
            Hint(("T1595",), home=False),
            Hint((), ports=(25, 465, 587)),  # bulk mail is not discovery
            Hint(("T1046", "T1021.002"), ports=(139, 445)),
            Hint(("T1046", "T1021.001"), ports=(3389,)),
            Hint(("T1046", "T1021.004"), ports=(22,)),
            Hint(("T1046", "T1018")),
        ],
        ["Check whether the host is an approved scanner.", "Look for logins on the peers that answered."],
    ),
    Kind(
        "port_scan",
        "Port scan",
        [Hint(("T1595",), home=False), Hint(("T1046",))],
        ["Check whether the host is an approved scanner.", "See what the host did on that peer afterwards."],
    ),
    Kind(
        "burst",
        "Burst of connections",
        [
            Hint(("T1110",), ports=LOGINS),
            Hint(("T1498",), least_rate=10),
            Hint(("T1071.004",), home=True, ports=(53,)),
        ],
        ["Read the peer's own log for failed logins or errors at that time.", _WHICH_PROGRAM],
    ),
    Kind(
        "regular",
        "Machine-regular connections",
        [Hint(("T1071",), home=True)],
        ["Find out who owns the peer.", _WHICH_PROGRAM],
    ),
    Kind(
        "upload",
        "Large upload",
        [Hint(("T1048",), home=True)],
        ["Find out who owns the peer, and whether data may go there.", _WHICH_PROGRAM],
    ),
    Kind(
        "beacon",
        "Repeated calls to a rare peer",
        _CONTROL_HINTS,
        [
            _WHOSE_PEER,
            _WHICH_PROGRAM,
            "See who else calls the peer, and since when, on its page or with `rhowatch lookup`.",
        ],
        covered_by=("regular", "long_session", "upload"),
    ),
    Kind(
        "long_session",
        "Long session to a rare peer",
        _CONTROL_HINTS,
        [_WHOSE_PEER, "If the session is still open, list the host's sockets to find its program."],
        covered_by=("beacon", "upload"),
    ),
    Kind(
        "download",
        "Large download from a home server",
        [Hint(("T1048",), home=False), Hint(("T1039",), ports=(139, 445, 2049)), Hint(("T1213",))],
        [
            "Read the server's own log for the account and for what it fetched.",
            "Check whether this is a backup or a migration, and whether the host has sent data out since.",
        ],
    ),
    Kind(
        "lateral",
        "Lateral movement",
        [
            Hint(("T1021.001",), ports=(3389,)),
            Hint(("T1021.002",), ports=(139, 445)),
            Hint(("T1021.003",), ports=(135,)),
            Hint(("T1021.004",), ports=(22,)),
            Hint(("T1021.005",), ports=(5900,)),
            Hint(("T1021.006",), ports=(5985, 5986)),
            Hint(("T1021",)),
        ],
        [
            "Read the peers' own logs for the account that logged in.",
            "Check whether the host is an administrator's, and whether the peers have incidents too.",
        ],
        covered_by=("sweep", "port_scan"),
    ),
    Kind(
        "dns_tunnel",
        "DNS tunnel",
        [Hint(("T1071.004", "T1572"))],
        ["Find out who owns the domain, and block it at the resolver if nobody needs it.", _WHICH_PROGRAM],
    ),
    Kind(
        "generated_domains",
        "Lookups of generated domains",
        [Hint(("T1568.002",))],
        ["Look for one of these domains that did resolve, and for flows to its address.", _WHICH_PROGRAM],
    ),
    Kind(
        "indicator",
        "Contact with a listed peer",
        next_steps=[
            "Read what the list's source says of the indicator, and how old that is.",
            _WHICH_PROGRAM,
            "Run `rhowatch lookup` on the peer to see who else reached it, and since when.",
        ],
    ),
    Kind(
        "flood",
        "Flood",
        [Hint(("T1498",))],
        [
            "Check whether the service still answers.",
            "Drop the attack upstream with the filter given. Do not block the target.",
        ],
    ),
    Kind(
        "spray",
        "Logins tried from many sources",
        [Hint(("T1110", "T1110.003"))],
        [
            "Read the target's own log for the accounts tried, and for a login that succeeded.",
            "Check whether this service needs to face those sources at all.",
        ],
    ),
    Kind(
        "break_in",
        "Brute force that may have succeeded",
        [Hint(("T1110", "T1078"))],
        [
            "Read the server's own log for the account that logged in, and reset its password.",
            "End the session if it is still open, and see what the server has done since.",
        ],
        grave=True,
    ),
    Kind("unusual", "Unusual traffic"),  # for an incident without reasons
    Kind(
        "background_scan",
        "Background scanning",
        [Hint(("T1595",))],
        ["Check that the ports which face the Internet are the ones you mean to offer."],
        roll_up=True,
    ),
)
