from ipaddress import IPv6Address, ip_address

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_features.addresses import parse_addresses, spell_addresses
from stream_features.networks import address_text

GROUPS = st.lists(st.sampled_from([0, 0, 0, 1, 0x20, 0xABC, 0xFFFF]), min_size=8, max_size=8)
IPV6 = GROUPS.map(lambda groups: IPv6Address(":".join(f"{group:x}" for group in groups)))


def canonical(text):
    data = text.encode()
    bits, valid = parse_addresses(np.frombuffer(data, np.uint8), *np.array([[0], [len(data)]], np.int32))
    if not valid[0]:
        return None
    assert address_text(*bits[0]) == spell_addresses(bits)[0].as_py()
    return address_text(*bits[0])


def by_the_library(text):
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return str(getattr(address, "ipv4_mapped", None) or address)


@given(IPV6 | st.ip_addresses())
def test_no_spelling_makes_another_host(address):
    spellings = [str(address), address.exploded, address.exploded.upper()]
    if address.version == 4:
        spellings += [f"::ffff:{address}", ".".join(f"{octet:03}" for octet in address.packed)]
        spellings += [f"0:0:0:0:0:FFFF:{int(address) >> 16:x}:{int(address) & 0xFFFF:x}"]
    else:
        spellings += [f"[{address}]", f"{address}%eth0"]
    assert {canonical(spelling) for spelling in spellings} == {by_the_library(str(address))}


@given(
    st.lists(
        st.lists(
            st.sampled_from([":", ":", "::", "1:", "ab:", "f", "12345", "1.2.3.4", "256", "."]), max_size=11
        ),
        min_size=30,
    )
)
def test_nothing_passes_that_the_library_refuses(texts):
    for text in map("".join, texts):
        assert canonical(text) == by_the_library(text), text


@pytest.mark.parametrize(
    "text", ["", "1.2.3", "1.2.3.4.5", "1.2.3.0256", "10.0.0.1:80", "00:11:22:33:44:55", "host"]
)
def test_near_misses_are_not_addresses(text):
    assert canonical(text) is None
