from ipaddress import ip_address, ip_network

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_features.formats import flow_batch
from stream_features.networks import address_text, network_bits
from stream_features.packing import Packer, key_of_host
from stream_features.services import ALL_SERVICES, join_service, service_text, split_service


def packed(home=(), **columns):
    frame = pl.DataFrame(columns)
    defaults = {"id": "a", "start": 0, "host": "10.0.0.1", "peer": "192.0.2.2"}
    frame = frame.with_columns(
        **{name: pl.lit(value) for name, value in defaults.items() if name not in columns}
    )
    zeros = np.zeros(frame.height, np.int64)
    return Packer(home).pack(flow_batch(frame), zeros, zeros)


def test_home_is_the_networks_given_else_the_sensors_marks_else_the_private_ranges():
    flows = {
        "host": ["10.0.0.1", "10.0.0.1", "192.0.2.1", "192.0.2.1"],
        "host_is_home": [None, False, None, True],
    }
    assert packed(**flows)["home"].tolist() == [True, False, False, True]
    assert packed(["192.0.2.0/24"], **flows)["home"].tolist() == [False, False, True, True]


@given(st.ip_addresses().filter(lambda address: not getattr(address, "ipv4_mapped", None)), st.data())
def test_networks_hold_the_addresses_that_the_standard_library_says(address, data):
    bit, prefix = (data.draw(st.integers(1, address.max_prefixlen)) for _ in range(2))
    other = type(address)(int(address) ^ 1 << (bit - 1))
    network = ip_network((address, prefix), strict=False)
    assert packed([str(network)], host=[str(address), str(other)])["home"].tolist() == [
        True,
        other in network,
    ]
    assert ip_address(address_text(*network_bits(str(address))[:2])) == address


def test_sites_keep_one_address_apart_and_a_command_finds_the_same_host():
    hosts = [("10.0.0.1", None), ("10.0.0.1", "north"), ("10.0.0.1", "south"), ("fd00::1", None)]
    keys = packed(host=[host for host, _ in hosts], site=[site for _, site in hosts])["host"].tolist()
    assert keys == [key_of_host(*host) for host in hosts] and len(set(keys)) == 4


def test_the_hash_that_stored_state_rests_on_does_not_change():
    assert key_of_host("10.0.0.1", "north") == 743673495168220995


@pytest.mark.parametrize(
    ("proto", "port", "text"),
    [(6, 0, "tcp/0"), (17, 65535, "udp/65535"), (1, None, "icmp"), (None, 80, "port 80"), (None, None, "")],
)
def test_a_service_keeps_its_parts(proto, port, text):
    services = packed(peer=["192.0.2.2", "10.0.0.2"], proto=[proto] * 2, port=[port] * 2)["service"].tolist()
    for inside, service in enumerate(services):
        assert service_text(service) == text
        assert join_service(*split_service(service), bool(inside)) == service != ALL_SERVICES
    assert services[0] != services[1]


def test_every_protocol_survives_being_named():
    services = packed(proto=range(256), port=[65535] * 256)["service"].tolist()
    assert [join_service(*split_service(service)) for service in services] == services


def test_unknown_bytes_are_not_zero_bytes():
    assert packed(bytes_sent=[None, 0, 999])["log_bytes"] == pytest.approx([-1, 0, np.log(1000)])
