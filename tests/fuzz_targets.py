"""What `fuzz.py` starts from, and what must hold for any bytes. A reader's first byte picks its options."""

import json
from contextlib import suppress
from unicodedata import category

import polars as pl
from aiokafka.errors import CorruptRecordException

from detector.engine import Engine
from detector.history.terms import Terms
from detector.history.totals import ASKED
from detector.indicators import misp
from detector.indicators.entries import SCHEMA
from detector.indicators.reading import read_content
from detector.kafka.client.batches import opened, unpack
from detector.triage.lookup import typed_terms
from stream_features.domains import name_facts, parent_with
from stream_features.errors import UserError
from stream_features.formats import write_records
from stream_features.networks import network_bits
from tests.detector.indicators import test_reading as lists
from tests.kafka import test_batches
from tests.stream_features.formats import invariants, test_clouds, test_damage, test_firewalls, test_names
from tests.stream_features.formats.test_archives import tarred
from tests.support import names
from tests.support.engine import settings
from tests.support.indicators import attribute, bundle, event, indicator


def encoded(samples):
    return [each if isinstance(each, bytes) else each.encode() for each in samples]


def flow_seeds():
    return [bytes([choice]) + seed for choice, seed in invariants.seeds()]


def firewall_and_cloud_seeds():
    firewalls, clouds = test_firewalls, test_clouds
    samples = [
        *test_damage.SEEDS,
        *(header + firewalls.RECORD for header in firewalls.HEADERS),
        *(header + firewalls.teardown(header="") for header in firewalls.HEADERS),
        firewalls.asa(106023, "Deny tcp src inside:10.0.4.7/50111 dst outside:203.0.113.9/443 by group"),
        firewalls.asa(106100, "access-list in denied tcp in/10.0.4.7(50111) -> out/203.0.113.9(443) hit"),
        *clouds.DELIVERED.values(),
        json.dumps(clouds.virtual_network(f"1772442900000,{clouds.TUPLE},6,O,E,X,2,90,3,800"), indent=1),
        json.dumps(clouds.gcp(0, "SRC", 90)),
        json.dumps({"result": clouds.SPLUNK}),
        tarred({"a": clouds.ROW.encode(), "é": firewalls.RECORD.encode()})[:3500],
    ]
    return [bytes([choice]) + sample for sample in encoded(samples) for choice in (0, 1)]


def name_seeds():
    records = [record for spellings in test_names.SPELLINGS.values() for record in spellings]
    tables = [test_names.as_tsv(record) + test_names.CONN for record in records if "ts" in record]
    rows = names.lease(0, names.HOST, 1, "desk"), names.lookup(0, "a.b.github.io"), names.flow(1)
    own = "\n".join(write_records(names.batch(*rows, names.claim(1, "www.bbc.co.uk"))))
    return [b"\0" + sample for sample in encoded([*map(json.dumps, records), *tables, own])]


def indicator_seeds():
    details = {"labels": ["c2"], "confidence": 70, "valid_until": "2027-01-01T00:00:00.1Z"}
    author = {"type": "identity", "id": "i", "name": "CERT"}
    sure = {"name": 'misp:confidence-level="usually-confident"'}
    group = {"Attribute": [attribute("domain|ip", "evil.example|192.0.2.4")]}
    campaign = event(1, attribute("ip-dst|port", "192.0.2.1|443", Tag=[sure]), Object=[group])
    manifest = {campaign["Event"]["uuid"]: {"timestamp": 1}}
    return encoded(
        [
            *lists.SPELLINGS,
            *lists.REFUSED,
            *(f'value,comment\n"{cell}",c2' for cell in lists.CELLS),
            "Type;IOC;Confidence;Valid From;Expires\nip;192.0.2.1;0.6;1.2.2027;2027-03-31 12:00:00+01:00",
            "#fields\tindicator\tindicator_type\tmeta.source\n192.0.2.1\tIntel::ADDR\tlab\n",
            *(bundle(indicator(1, pattern)) for pattern in lists.PATTERNS),
            bundle(author, *[indicator(1, "192.0.2.1", created_by_ref="i", **details)] * 2),
            *map(
                json.dumps, (campaign, [campaign], {"response": [campaign]}, manifest, ["a.example", "::1"])
            ),
        ]
    )


def check_records(data, folder):
    choice = data[0] % len(invariants.OPTIONS) if data else 0
    invariants.check_file(data[1:], choice, folder)
    return invariants.check_messages(data[1:], choice)


def check_engine(data, folder):
    rows = check_records(data, folder)
    if rows.height:
        engine = Engine(settings(shards=1))
        results = engine.process(rows), engine.flush()
        fates = (each.events.height + each.rejected.height + sum(each.skipped.values()) for each in results)
        assert sum(fates) == rows.height
    return rows


def check_names(data, folder):
    found = check_engine(data, folder)["peer_name"].drop_nulls()
    for name, domain in zip(found, name_facts(found)["domain"], strict=True):
        assert name.isprintable() and bool(domain) == bool(parent_with(name, domain))


def check_indicators(data, _):
    for check in (
        _check_list,
        _check_typed,
        misp.read_manifest,
        lambda data: misp.entries_of_file(data, "a"),
    ):
        try:
            check(data)
        except UserError as error:
            assert _is_harmless(str(error))


def _is_harmless(text):
    """`isprintable` would also refuse a no-break space, and letters that are newer than this Python."""
    return {"Cc", "Cf", "Cs", "Zl", "Zp"}.isdisjoint(map(category, text))


def _check_list(data):
    found = read_content(data, "partner")
    assert found.frame.schema == SCHEMA
    shown = *found.notes(), *found.frame["value"], *found.frame["source"], *found.frame["labels"].drop_nulls()
    assert all(map(_is_harmless, shown))
    for value, hi, lo in found.frame.filter(pl.col("kind") != "domain")["value", "hi", "lo"].rows():
        assert network_bits(value)[:2] == (hi, lo)
    _check_found(found.frame["value"].to_list())


def _check_typed(data):
    _check_found(typed_terms([data[:200].decode(errors="surrogateescape")]))


def _check_found(texts):
    """A search for each term finds that term."""
    terms = Terms(texts)
    terms.only_address()
    assert terms.among_names(pl.Series(terms.domains, dtype=pl.String)).height == len(terms.domains)
    if firsts := {network_bits(text)[:2] for text in texts if text not in terms.domains}:
        keys = pl.DataFrame(list(firsts), {"address_hi": pl.UInt64, "address_lo": pl.UInt64}, orient="row")
        keys = keys.filter(pl.col("address_hi") != ASKED).with_columns(peer_name=pl.lit(None, pl.String))
        assert terms.among_addresses(terms.near(keys)).height == keys.height


def batch_seeds():
    records = [(1, 5, None, b"{}", []), (70, 2**40, b"key", None, [("a", b"b")]), (1, 0, b"", b"v" * 200, [])]
    return [test_batches.built(0, records[:count], 7, stamped) for count in (1, 3) for stamped in (0, 1)]


def check_batch(data, _):
    """Without compression, which is a library's. aiokafka has checked the length and the checksum by then."""
    batch = bytearray(data.ljust(61, b"\0"))
    batch[22] &= ~7
    with suppress(CorruptRecordException):
        values = unpack([opened(memoryview(batch), 0)]).values
        values.validate(full=True)
        assert all(value in batch for value in values.to_pylist() if value)


TARGETS = {
    "flows": (flow_seeds, check_engine),
    "firewalls-and-clouds": (firewall_and_cloud_seeds, check_records),
    "names": (name_seeds, check_names),
    "indicators": (indicator_seeds, check_indicators),
    "batches": (batch_seeds, check_batch),
}
