"""Lays out a story's graph: hosts as a tree on the left, and their peers on the right."""

from typing import NamedTuple

from detector.records.story import Edge, Story

WIDTH = 470
_ROW, _BOX = 50, 38  # heights
_INDENT, _DEEPEST = 20, 3
_HOSTS_END, _PEERS_START = 235, 290
_LETTER = 7.3  # of a name; a label's are narrower


class Node(NamedTuple):
    name: str
    label: str
    role: str  # "first", "host" or "peer"
    x: float
    y: float
    width: float
    height: float = _BOX

    @property
    def short_name(self) -> str:
        """An address or a name differs from its like at the end."""
        room = int((self.width - 16) / _LETTER)
        return self.name if len(self.name) <= room else f"…{self.name[1 - room :]}"

    @property
    def short_label(self) -> str:
        room = int((self.width - 16) / 5.6)
        return self.label if len(self.label) <= room else f"{self.label[: room - 1]}…"


class Drawing(NamedTuple):
    nodes: list[Node]
    lines: list[tuple[str, str]]  # each edge's kind and path
    width: float
    height: float


def story_graph(story: Story) -> Drawing:
    ties = [edge for edge in story.graph if edge.kind != "peer"]
    hosts: dict[str, Node] = {}
    lines: list[tuple[str, str]] = []

    def place(name: str, depth: int, edge: Edge | None) -> None:
        x, y, is_first = _INDENT * min(depth, _DEEPEST), _ROW * len(hosts), name == story.first_host
        labels = ["first host"] * is_first + ([_label(edge)] if edge else [])
        hosts[name] = Node(name, ", ".join(labels), "first" if is_first else "host", x, y, _HOSTS_END - x)
        if edge:
            above = hosts[edge.source]
            stem = min(above.x + _INDENT / 2, x - _INDENT / 2)
            lines.append((edge.kind, f"M{above.x} {above.y + _BOX - 6}H{stem}V{y + _BOX / 2}H{x}"))
        for tie in ties:
            if tie.source == name and tie.target not in hosts:
                place(tie.target, depth + 1, tie)

    sources, targets = [story.first_host, *(edge.source for edge in story.graph)], {t.target for t in ties}
    for name in sorted(sources, key=targets.__contains__):
        if name not in hosts:
            place(name, 0, None)

    peers: dict[str, Node] = {}
    for edge in sorted((e for e in story.graph if e.kind == "peer"), key=lambda edge: hosts[edge.source].y):
        node = Node(edge.target, edge.label, "peer", _PEERS_START, _ROW * len(peers), WIDTH - _PEERS_START)
        start, end = (each.y + _BOX / 2 for each in (hosts[edge.source], peers.setdefault(edge.target, node)))
        middle = (_HOSTS_END + _PEERS_START) / 2
        lines.append(("peer", f"M{_HOSTS_END} {start}C{middle} {start} {middle} {end} {_PEERS_START} {end}"))
    height = _ROW * (max(len(hosts), len(peers)) - 1) + _BOX
    return Drawing([*hosts.values(), *peers.values()], lines, WIDTH if peers else _HOSTS_END, height)


def _label(edge: Edge) -> str:
    if edge.kind == "together":
        return f"same {edge.label}"
    return f"reached on {edge.label}" if edge.label else "reached"
