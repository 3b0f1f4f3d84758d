"""A whole signal in one file: a host that uses telnet, and how many others do."""

import numpy as np
from msgspec import Struct

from detector.records.incident import Reason
from detector.records.kinds import Hint, Kind, declare
from detector.signals.base import DAY, Signal
from detector.signals.finding import HOST_FIELDS, Finding, note_host
from stream_features.kernels import kernel
from stream_features.services import port_of
from stream_features.table import find, insert, keyed, new_table, room, row_bytes, size, used_rows

TELNET = Kind("telnet", "Telnet", [Hint(("T1021",))], ["Move the peer to SSH."])
USER = keyed(**HOST_FIELDS, flows="i8", told="i8", first="i8", last="i8")


class Users(Struct, frozen=True):
    hosts: int = 0


class Telnet(Signal):
    name, memory = "telnet", 0.01
    Summary = Known = Users

    def __init__(self, detection, shard, budget):
        super().__init__(detection, shard, budget)
        self._users = new_table(USER, budget // row_bytes(USER))

    def stored(self):
        return {"users": self._users}

    def update(self, batch, rows, context):
        _count(self._users, batch.records, rows)
        return ()

    def end_epoch(self, clock, held, context):
        users = used_rows(self._users)
        findings = [
            _finding(users[row], clock, context) for row in np.flatnonzero(users["flows"] > users["told"])
        ]
        users["told"] = users["flows"]
        return Users(size(self._users)), findings

    @classmethod
    def merge(cls, known, summaries, clock, stage, detection):
        return Users(sum(summary.hosts for summary in summaries))


declare(TELNET)


def _finding(user, clock, context):
    text = f"opened {user['flows']} telnet flows; {context.known.hosts} hosts use telnet"
    reason = Reason(
        kind=TELNET.id, text=text, view="link", window=300, proto="tcp", port=23, share=1, measures=[]
    )
    return Finding(
        host=context.host(user),
        topic=0,
        weight=int(user["flows"]) / 2,
        until=clock + DAY,
        reasons=[reason],
        first_seen=int(user["first"]),
        last_seen=int(user["last"]),
        flows=int(user["flows"]),
    )


@kernel
def _count(users, flows, rows):
    for row in rows:
        flow = flows[row]
        if flow.home and port_of(flow.service) == 23 and (find(users, flow.host) or room(users)):
            user = users.rows[find(users, flow.host) or insert(users, flow.host)]
            note_host(user, flow)
            user.first, user.last, user.flows = user.first or flow.start, flow.start, user.flows + 1
