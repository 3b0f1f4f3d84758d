"""The migration from format 1, which held unnamed items in a fixed order, to format 2.

`version1.json` has the layouts of its arrays. Values are changed as plain lists and dicts, so that this file
depends little on today's records.
"""

import io
from collections.abc import Iterator
from datetime import datetime
from functools import cache
from importlib.resources import files
from typing import IO, Any

import msgspec
import numpy as np
import polars as pl
from msgspec.msgpack import encode
from msgspec.structs import replace

from detector.config.detection import DetectionSettings
from detector.engine.storage import Section, decode, read_item
from detector.incidents import compose
from detector.records.commands import Suppress, Verdict
from detector.records.incident import Incident, Reason
from detector.records.times import to_micros
from detector.signals.answers import Answers, rule_key
from detector.signals.density.evidence import QUIET
from detector.signals.density.levels import to_plain
from detector.signals.density.wording import KINDS, Deed, sentence
from detector.signals.finding import NETWORK, Finding, Host
from detector.signals.probes import PERIOD
from stream_features.flows import UNANSWERED, UNKNOWN
from stream_features.kernels import record
from stream_features.rows import Rows, dtype_of
from stream_features.services import ALL_SERVICES, join_service
from stream_features.sites import site_codes
from stream_features.table import keyed, new_table, put_all, used_parts

_LAYOUTS = msgspec.json.decode(files(__package__).joinpath("version1.json").read_bytes())
_WINDOW_TABLES = ("hosts", "windows", "members", "tallies")
_SUM = keyed(host="u8", evidence="f8", bucket="i8", worst="f4", in_bucket="i4", peak="f8", flagged_at="i8")


@cache
def _layout(name: str) -> str:
    return msgspec.json.encode(_LAYOUTS.get(name, name)).decode()


def _rows(name: str, data: bytes | bytearray) -> Rows:
    """`name` is a layout's, or a plain type."""
    return Rows(_layout(name), data if isinstance(data, bytearray) else bytearray(data))


def _array(rows: Rows) -> np.ndarray:
    return rows.read(dtype_of(rows.layout))


def _value(file: IO[bytes]) -> Any:
    return decode(read_item(file), object)


def read(file: IO[bytes], kind: str, detection: DetectionSettings | None) -> Iterator[Section]:
    head = _value(file)
    if kind == "router":
        yield from (("settings", encode(head["layout"])), ("position", encode({"epoch": head["epoch"]})))
        clock = _array(_rows("clock", head["clock"]))
        yield "clock", Rows.of(clock[[name for name in clock.dtype.names or () if name != "far_run"]])
    elif kind == "export":
        yield from (("settings", encode(head["layout"])), ("network", encode(_network(head["knowledge"]))))
        yield "learned", encode({"density": [_rows("habits", head["habits"])]})
    elif kind == "shard":
        assert detection
        yield from (("settings", encode(head[0])), ("network", encode(_network(head[1]))))
        yield from _shard(file, head[0]["profile"], detection)
    else:
        assert detection
        router, knowledge, shares = head
        yield from (("router", encode(router)), ("network", encode(_network(knowledge))))
        yield "summaries", encode(shares)  # each is migrated when it is read
        for number in range(detection.shards):
            yield from (
                (f"{number}/{name}", part) for name, part in _shard(file, detection.profile, detection)
            )


def _network(knowledge: dict[str, Any]) -> dict[str, Any]:
    learned = knowledge["learned"]
    arrays = {"sample": "sample", "reaches": "<f8", "cohorts": "cohorts"}
    baseline = {name: knowledge[name] for name in ("built_clock", "version", "learning", "review")} | {
        "learned": learned | {name: _rows(layout, learned[name]) for name, layout in arrays.items()},
        "offers": [_rows("sample", offers) for offers in knowledge["offers"]],
    }
    progress = {name: knowledge[name] for name in ("epoch", "clock", "born_epoch", "born_clock", "frozen")}
    return {"progress": progress, "signals": {"density": baseline, "probes": knowledge["probes"]}}


def _rebases(orders: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [order | {"imported": order["imported"] and _network(order["imported"])} for order in orders]


def _shard(file: IO[bytes], profile: str, detection: DetectionSettings) -> Iterator[Section]:
    def array(layout: str) -> Rows:
        return _rows(layout, read_item(file))

    def table(name: str, layout: str) -> dict[str, Rows]:
        return {
            f"{name}.{part}": array(of)
            for part, of in (("meta", "meta"), ("rows", layout), ("buckets", "<i4"))
        }

    header = _value(file)
    totals = np.frombuffer(read_item(file), record(flows="i8", scored="i8", flagged="i8", late="i8"))
    parts = {"density.totals": Rows.of(totals), "density.evicted": array("<i8")}
    for name in _WINDOW_TABLES:
        parts |= table(f"density.{name}", name)
    parts["density.hosts.rows"] = _with_services(
        *(parts[f"density.{name}.rows"] for name in _WINDOW_TABLES[:3])
    )
    if profile == "paper":
        parts |= {"density.counts": array("<i8"), "density.kept": array("sample")}
    else:
        parts |= table("density.habits", "habits") | table("density.offers", "offers")
    evidence = _array(table("", "evidence")[".rows"])
    parts |= {"probes.totals": array("probe_totals")} | table("probes.probers", "probers")
    parts |= _unraised_evidence(evidence)

    book = header["book"]
    answers = Answers(detection.suppress, msgspec.convert(book["orders"], list[Suppress | Verdict]))
    yield (
        "header",
        encode(
            {name: header[name] for name in ("number", "epoch", "clock", "command_ids")}
            | {"answers": answers.given, "rebases": _rebases(header["orders"])}
        ),
    )
    yield "cases", encode({"live": _live_cases(header, evidence, answers), "closed": book["closed"]})
    yield from parts.items()


def _with_services(*tables: Rows) -> Rows:
    """The hosts, each with the number of distinct services in its own window."""
    hosts, windows, members = map(_array, tables)
    members = members[(members["window"] > 0) & (windows["view_number"][members["window"]] == 0)]
    pairs = np.unique(windows["host"][members["window"]].astype(np.int64) << 32 | members["service"])
    return Rows.of(_extended(hosts, services=np.bincount(pairs >> 32, minlength=len(hosts)).astype("i4")))


def _extended(old: np.ndarray, without: str = "", **added: np.ndarray) -> np.ndarray:
    columns = {name: old[name] for name in old.dtype.names or () if name != without} | added
    new = np.zeros(len(old), [(name, column.dtype) for name, column in columns.items()])
    for name, column in columns.items():
        new[name] = column
    return new


def _unraised_evidence(evidence: np.ndarray) -> dict[str, Rows]:
    """What has opened an incident goes on as that incident's finding."""
    rows = evidence[(evidence["key"] != 0) & (evidence["lane"] == 0) & (evidence["opened_flows"] == 0)]
    sums, table = np.zeros(len(rows), _SUM), new_table(_SUM, len(rows))
    for name in _SUM.names or ():
        sums[name] = rows[name]
    if len(rows):
        put_all(table, sums)
    return {f"density.evidence.{part}": Rows.of(array) for part, array in used_parts(table).items()}


def _live_cases(header: dict[str, Any], evidence: np.ndarray, answers: Answers) -> dict[int, list[Any]]:
    entries = {int(entry["key"]): entry for entry in evidence[evidence["opened_flows"] > 0]}
    rules = {rule.id: rule_key(rule) for rule in answers.rules}
    live: dict[int, list[Any]] = {}
    for key, case in header["book"]["live"].items():
        entry, rule = entries[key], rules.get(case["incident"]["suppressed_by"], 0)
        case = case | {"incident": _caught_up(case, entry)}
        until, flows = int(entry["strong_at"]) + QUIET, int(entry["flows"])
        finding = _finding(
            case, signal="density", weight=float(entry["peak"]), until=until, flows=flows, rule=rule
        )
        live.setdefault(case["host"], []).append(case | {"findings": [finding]})
    if case := header["roll_up"]["case"]:
        id_, flows = case["incident"]["id"], case["incident"]["flows"]
        finding = _finding(
            case, signal="probes", weight=0, until=header["clock"] + PERIOD, flows=flows, alone=id_
        )
        live[NETWORK] = [case | {"findings": [finding]}]
    return live


def _caught_up(case: dict[str, Any], entry: np.void) -> dict[str, Any]:
    """The incident with the flows that its evidence had gained since it was last written."""
    old = msgspec.convert(case["incident"], Incident)
    if entry["flows"] == entry["noticed_flows"]:
        return case["incident"]
    strands = np.flatnonzero(entry["strand_weight"])
    peaks = dict(zip(entry["strand_service"][strands].tolist(), entry["strand_levels"][strands], strict=True))
    grown = _finding(case, weight=float(entry["peak"]), until=0, flows=int(entry["flows"]))
    grown.last_seen = int(entry["last_seen"])
    grown.reasons = [_at_peaks(reason, peaks) for reason in old.reasons]
    incident = compose.explained(compose.noted(old, [grown], grown), [grown], case["earlier_flows"], {})
    return msgspec.to_builtins(incident, builtin_types=[datetime])


def _at_peaks(reason: Reason, peaks: dict[int, np.ndarray]) -> Reason:
    service = (
        ALL_SERVICES if reason.view == "host" else join_service(reason.proto, reason.port, reason.inside)
    )
    if service not in peaks:
        return reason
    values, level, measures = (
        to_plain(peaks[service], reason.inside),
        KINDS.index(reason.kind),
        reason.measures,
    )
    usual = None if measures[level].usual is None else [measure.usual or 0 for measure in measures]
    similar = [measure.similar for measure in measures]
    return replace(
        reason,
        text=sentence(Deed(level, service, reason.window, values), usual, similar, False),
        levels=peaks[service].tolist(),
        measures=[replace(measure, value=value) for measure, value in zip(measures, values, strict=True)],
    )


def _finding(case: dict[str, Any], **fields: Any) -> Finding:
    incident = msgspec.convert(case["incident"], Incident)
    return Finding(
        host=Host(case["host"], incident.host, incident.site, incident.home),
        topic=0,
        reasons=incident.reasons,
        first_seen=to_micros(incident.first_seen),
        last_seen=to_micros(incident.last_seen),
        peers=incident.top_peers,
        ports=incident.top_ports,
        **fields,
    )


def is_summary(data: bytes) -> bool:
    """It had no version, and so begins as a small MessagePack map does."""
    return data[0] >> 4 == 8


def summary(data: bytes) -> bytes:
    share: Any = decode(data, object)
    layouts = {"offers": "sample", "census": "census"}
    signals = {
        "density": {name: _rows(layout, share[name]) for name, layout in layouts.items() if name in share}
    }
    if "probes" in share:
        signals["probes"] = share["probes"]
    return encode({"clock": share["clock"], "signals": signals, "rebases": _rebases(share.get("orders", []))})


def log_entry(body: bytes) -> bytes:
    epoch, end_clock, commands, records, shown = decode(body, list)
    old = _array(_rows("flow", records))
    if not len(old):
        return encode([epoch, end_clock, commands, Rows(), shown])
    flows = pl.read_ipc_stream(io.BytesIO(shown))
    new = _extended(
        old,
        without="unanswered",
        outcome=np.where(old["unanswered"], UNANSWERED, UNKNOWN),
        duration=np.full(len(old), -1),
        sent=flows["bytes_sent"].fill_null(-1).to_numpy(),
        received=flows["bytes_received"].fill_null(-1).to_numpy(),
        log_carried=old["log_bytes"],
        site=np.zeros(len(old), np.int64) + site_codes(flows["site"]),
    )
    return encode([epoch, end_clock, commands, Rows.of(new), shown])
