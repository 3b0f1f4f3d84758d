"""Networks as ranges of the 128-bit addresses in a flow batch."""

from collections.abc import Sequence
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_network
from socket import inet_ntoa

IPV4_MAPPED = 0xFFFF << 32
PRIVATE = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16", "fc00::/7", "fe80::/10")


def parse_network(text: str) -> IPv4Network | IPv6Network:
    return ip_network(text.strip(), strict=False)


def network_bits(text: str) -> tuple[int, int, int, int]:
    """The high and low halves of a network's address, then of its mask."""
    network = parse_network(text)
    address = int(network.network_address) | (IPV4_MAPPED if network.version == 4 else 0)
    mask = (1 << 128) - network.num_addresses
    return (*divmod(address, 1 << 64), *divmod(mask, 1 << 64))


@lru_cache(4096)
def lies_within(inner: str, outer: str) -> bool:
    """Each is an address or a network."""
    (*address, mask_hi, mask_lo), (hi, lo, outer_hi, outer_lo) = network_bits(inner), network_bits(outer)
    return (address[0] & outer_hi, address[1] & outer_lo) == (hi, lo) and (mask_hi, mask_lo) >= (
        outer_hi,
        outer_lo,
    )


def tightly_enclosing(networks: Sequence[str]) -> str | None:
    """One network for several, unless it would be over 256 addresses and over 4 times as large."""
    bits = [network_bits(network) for network in networks]
    firsts = [hi << 64 | lo for hi, lo, _, _ in bits]
    sizes = [(1 << 128) - (hi << 64 | lo) for _, _, hi, lo in bits]
    if not bits:
        return None
    free = (
        min(firsts) ^ max(first + size - 1 for first, size in zip(firsts, sizes, strict=True))
    ).bit_length()
    return network_text(min(firsts), free) if 1 << free <= max(4 * sum(sizes), 256) else None


def network_text(address: int, free_bits: int) -> str:
    """Just the address, where none of its bits is free."""
    first = address >> free_bits << free_bits
    length = (32 if free_bits <= 32 and first >> 32 == IPV4_MAPPED >> 32 else 128) - free_bits
    return address_text(*divmod(first, 1 << 64)) + (f"/{length}" if free_bits else "")


def address_text(hi: int, lo: int) -> str:
    bits = int(hi) << 64 | int(lo)
    return inet_ntoa(bits.to_bytes(16)[12:]) if bits >> 32 == IPV4_MAPPED >> 32 else str(IPv6Address(bits))
