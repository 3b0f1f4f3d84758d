"""A batch of records as the kernels take it."""

import numpy as np
import polars as pl

from stream_features.flows import WHOLE, filled
from stream_features.formats.orient import NTP, PERHAPS, PLAINLY, Ends, roles
from stream_features.formats.protocols import TCP, UDP
from stream_features.pairing.held import TEXTS
from stream_features.pairing.tables import FLOW_BYTES, ONE_WAY, RECORD, UNITS
from stream_features.sites import site_codes

_FTP = 21
COUNTS = tuple(f"{unit}_{way}" for way in ("sent", "received") for unit in UNITS)


def observers(batch: pl.DataFrame, sensors: np.ndarray, named: np.ndarray) -> np.ndarray:
    """0 for the records of a sensor that has no name, where they give no vantage."""
    codes = ((sensors + 1) * named).astype(np.uint32) * np.uint32(0x9E3779B1)
    return codes ^ filled(batch["vantage"], 0).astype(np.uint32)


def pack(batch: pl.DataFrame, stamps: np.ndarray, first_serial: int) -> np.ndarray:
    records = np.zeros(batch.height, RECORD)
    records["serial"] = np.arange(first_serial, first_serial + batch.height)
    for name in ("clock", "now", "shift", "sensor"):
        records[name] = stamps[name]
    for name, unknown in dict(start=0, duration=-1, outcome=0).items():
        records[name] = filled(batch[name], unknown)
    for place, name in enumerate(COUNTS):
        records["counts"][:, place] = filled(batch[name], -1)
    proto, port, src_port = (filled(batch[name], -1) for name in ("proto", "port", "src_port"))
    one_way = filled(batch["one_way"], 0) > 0
    kinds = np.where(one_way, ONE_WAY, filled(batch["extent"], WHOLE))
    flags = np.where(proto == TCP, filled(batch["tcp_flags"], 0), 0)
    records["proto"], records["kind"], records["flags"] = proto, kinds, flags
    records["has_ports"], records["sampled"] = src_port > 0, filled(batch["sampling"], 0) > 0
    records["observer"] = observers(batch, stamps["sensor"], batch["sensor"].is_not_null().to_numpy())
    texts = (filled(batch[name].str.len_bytes(), 0) for name in TEXTS if batch[name].count())
    records["weight"] = FLOW_BYTES + 3 * sum(texts)  # text is held for a while after its flow has gone

    host, peer = (batch[f"{end}_hi", f"{end}_lo"].to_numpy() for end in ("host", "peer"))
    sender, receiver = _hashed(*host.T, src_port), _hashed(*peer.T, port)
    keys = _hashed(
        np.minimum(sender, receiver), np.maximum(sender, receiver), proto, site_codes(batch["site"])
    )
    records["key"], records["side"] = keys, sender > receiver
    if batch["file_code"].count():
        files = records["file"] = filled(batch["file_code"], 0)
        records["among_others"] = (files > 0) & batch["vantage"].is_not_null().to_numpy()
        # Two sensors count a flow's bytes differently, but its parts may differ in nothing else.
        sizes = np.where(kinds == WHOLE, 0, records["counts"][:, 0])
        records["print"] = _hashed(keys, sender, records["start"] // 1000, sizes) * (files > 0)
    if one_way.any():
        records["role"] = roles(
            Ends(host, peer, proto, src_port, port, flags, filled(batch["icmp_type"], -1))
        )
        # Ports tell nothing of NTP, which has the same at both ends, or of FTP's data, which has any two.
        ntp, ftp = (port == NTP) & (src_port == NTP), (src_port == _FTP) & (records["role"] == PLAINLY)
        either = np.abs(records["role"]) <= PERHAPS
        unsure = (proto == TCP) & either
        sockets = (unsure | (proto == UDP) & either) & ~ntp & (src_port > 0)
        records["socket"] = (sender >> np.uint64(32)) * sockets
        records["senders"][:, 0] = _hashed(*host.T, proto) * (ntp | ftp | unsure)
        records["partners"][:, 0] = (np.uint64(1) << (keys >> np.uint64(58))) * ntp | ~np.uint64(0) * ftp
        # A client seldom has the same TCP port twice, so each connection counts as four of NTP's clients.
        records["senders"][:, 1] = _hashed(sender, proto) * unsure
        records["partners"][:, 1] = np.uint64(0x0001000100010001) << (keys >> np.uint64(60))
    return records


def _hashed(first: np.ndarray, *columns: np.ndarray | int) -> np.ndarray:
    """Never 0. Stored state depends on it."""
    mixed = first.astype(np.uint64)
    for column in (*columns, 0):
        mixed *= np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
        mixed += np.asarray(column).astype(np.uint64)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    return mixed | np.uint64(1)
