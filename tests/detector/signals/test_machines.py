"""A host is a machine, wherever leases and MAC addresses show one."""

import numpy as np
import pytest

from detector.engine import Engine, Router
from detector.records.commands import Verdict
from detector.records.incident import Asset
from stream_features.packing import key_of_host
from tests.support.engine import HOST, Watch, backup, settings
from tests.support.names import batch, flow, lease, lookup, named
from tests.support.reading import decode

NEW, THIRD, LAPTOP, NEXT = "10.0.0.77", "10.0.0.78", 0xAA, 0xBB
DETECTION = settings(home=["10.0.0.0/8", "2001:db8::/32"], memory_mb=32)


def hosts(*rows):
    """Each flow's host as a letter, in the order in which they appear."""
    records = Router(DETECTION).route(batch(*rows)).records
    keys = records["host"][records["about"] == 0].tolist()
    return "".join(chr(ord("a") + list(dict.fromkeys(keys)).index(key)) for key in keys)


def at(minute, host, mac=None):
    return flow(minute, host=f"2001:db8::{host}" if isinstance(host, int) else host, mac=mac)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        pytest.param(
            [
                at(0, HOST),
                lease(1, HOST, LAPTOP),
                at(2, HOST),
                at(3, NEW),
                lease(4, NEW, LAPTOP),
                at(5, NEW),
                lease(6, HOST, NEXT),
                at(7, HOST),
                at(5.5, HOST),
                at(3.5, NEW),
                lease(8, THIRD, NEXT),
                at(9, THIRD),
            ],
            "aabacabc",
            id="a laptop keeps its key, and flows that are logged late go to the holder of their time",
        ),
        pytest.param(
            [
                lease(0, HOST, LAPTOP, hours=1),
                lease(9, NEW, LAPTOP, hours=1),
                at(10, HOST),
                at(70, HOST),
                at(99, NEW),
            ],
            "aba",
            id="an address that was left is a stranger's once its lease is over",
        ),
        pytest.param(
            [
                at(0, 1, LAPTOP),
                at(60, 2, LAPTOP),
                at(70, 1, LAPTOP),
                at(99, 3, LAPTOP),
                at(110, 1, LAPTOP),
                at(111, 3),
                at(112, 4, NEXT),
                at(113, 5),
            ],
            "aaaaaabc",
            id="temporary addresses and a stable one are one host",
        ),
        pytest.param(
            [lease(0, HOST, LAPTOP), at(1, HOST, LAPTOP), at(2, 1, LAPTOP), at(3, "2001:db8:1::1", LAPTOP)],
            "aaa",
            id="a lease ties them to the IPv4 address",
        ),
        pytest.param(
            [*(at(n, f"10.0.1.{n}", LAPTOP) for n in range(4)), at(5, 1, LAPTOP), at(6, 2, LAPTOP)],
            "abcdef",
            id="a MAC address with many IPv4 addresses is a router's",
        ),
        pytest.param(
            [at(minute, host, LAPTOP) for minute in (0, 5, 10) for host in (1, 2, 3)],
            "aaaabcabc",
            id="so is one whose IPv6 addresses take turns",
        ),
        pytest.param(
            [at(0, "2a00::1", LAPTOP), at(1, "2a00::2", LAPTOP)], "ab", id="outsiders are never tied"
        ),
    ],
)
def test_rows_have_the_key_of_their_machine(rows, expected):
    assert hosts(*rows) == expected


def test_keys_are_those_of_a_plain_book_of_leases():
    rng, rows, holders, expected = np.random.default_rng(0), [], {}, []
    for minute in range(600):
        address, mac = f"10.0.0.{rng.integers(12)}", int(rng.integers(1, 20))
        if address not in holders or rng.random() < 0.3:
            rows.append(lease(minute, address, mac, hours=24))
            holders[address] = mac
        else:
            rows.append(at(minute, address))
            expected.append(holders[address])
    assert hosts(*rows) == "".join(chr(ord("a") + list(dict.fromkeys(expected)).index(m)) for m in expected)


def test_a_lookup_over_ipv4_names_a_flow_over_ipv6():
    rows = lease(0, HOST, LAPTOP), lookup(1, "a.example", "2a00::1"), at(1, 1, LAPTOP) | {"peer": "2a00::1"}
    assert named(*rows, home=DETECTION.home)[0][0] == "a.example"


def test_a_lookup_is_of_a_home_host_that_the_sensor_has_marked_in_a_flow():
    ours, theirs = "147.32.0.1", "147.33.0.1"
    lookups = [lookup(1, "a.example", host=host) for host in (ours, theirs)]
    flows = flow(1, host=ours, host_is_home=True), flow(1, host=theirs, host_is_home=False)
    records = Router(settings()).route(batch(*lookups, *flows, *lookups)).records
    assert records["home"].tolist() == [False, False, True, False, True, False]


def test_sensors_give_the_mac_address_of_the_host_and_never_of_the_peer():
    record = {"ts": 1e9, "id.orig_h": "::1", "id.resp_h": "::2", "proto": "tcp", "resp_ip_bytes": 900}
    record |= {"id.orig_p": 443, "id.resp_p": 50000, "orig_l2_addr": "00:00:00:00:00:aa"}
    flows = decode(record | {"conn_state": "SF"}, record | {"conn_state": "OTH"}).flows
    assert flows["host", "mac"].rows() == [("::1", LAPTOP), ("::2", None)]


def test_a_verdict_goes_with_the_laptop_and_the_next_holder_starts_afresh():
    watch = Watch()
    watch.run(62, batch(lease(60, HOST, LAPTOP, "laptop"), lease(61, NEW, LAPTOP)))
    watch.run(70, backup(63, NEW))
    first = watch.only()
    assert (first.host, first.asset, first.machine) == (
        NEW,
        Asset(name="laptop"),
        f"{key_of_host(HOST, None):016x}",
    )
    told = {"incident": first.id, "host": first.host, "machine": first.machine, "reasons": first.reasons}
    watch.tell(Verdict(id="v", verdict="expected", **told))
    watch.restart()
    watch.run(
        140,
        batch(lease(120, THIRD, LAPTOP), lease(121, NEW, NEXT, "next")),
        backup(125, THIRD),
        backup(125, NEW),
    )
    second = watch.only("open")
    assert (second.host, second.asset.name) == (NEW, "next") and second.id != first.id


def test_the_asset_list_names_a_host_before_dhcp_does():
    watch = Watch()
    watch.run(70, batch(lease(60, HOST, LAPTOP, "laptop")), backup(63))
    for listed, name in ((Asset(name="Payroll"), "Payroll"), (Asset(role="desk"), "laptop")):
        watch.engine.configure({f"{HOST}/32": listed})
        assert watch.only().asset == Asset(name=name, role=listed.role)


def test_a_snapshot_and_its_journal_restore_the_machines_of_a_table_that_overflows():
    rng = np.random.default_rng(0)
    rows = batch(
        *(
            [
                lease(n / 9, f"10.0.{n // 250}.{n % 250}", mac),
                at(n / 9, n % 900, mac),
                at(n / 9, f"10.0.0.{n % 250}", mac),
            ][kind]
            for n, (kind, mac) in enumerate(rng.integers([0, 1], [3, 4000], (12_000, 2)).tolist())
        )
    )
    router = Router(DETECTION)
    router.route(rows[:2000])
    snapshot = router.snapshot()
    router.route(rows[2000:10_000])
    small = router.state(waiting_too=False)
    restored = Router.restore(small, DETECTION, snapshot, router.take_journal())
    whole = Router(DETECTION).route(rows).records[10_000:]
    assert len(small) < len(router.state()) / 10 and restored.snapshot() == router.snapshot()
    assert (restored.route(rows[10_000:]).records["host"] == whole["host"]).all()


def test_the_hunt_names_a_host_by_its_lease():
    engine = Engine(settings())
    calls = (flow(minute, host=host) for minute in range(1, 30, 2) for host in (HOST, NEW))
    engine.process(batch(lease(0, HOST, LAPTOP, "laptop"), *calls))
    assert {row.host: row.host_name for row in engine.hunt()} == {HOST: "laptop", NEW: None}
