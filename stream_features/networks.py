"""Networks as ranges of the 128-bit addresses in a flow batch."""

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


def enclosing_network(first: tuple[int, int], last: tuple[int, int]) -> str:
    """The smallest that holds two addresses, each given as its halves."""
    low, high = (hi << 64 | lo for hi, lo in (first, last))
    free = (low ^ high).bit_length()
    if not free:
        return address_text(*first)
    low = low >> free << free
    is_ipv4 = free <= 32 and low >> 32 == IPV4_MAPPED >> 32
    return f"{address_text(*divmod(low, 1 << 64))}/{(32 if is_ipv4 else 128) - free}"


def address_text(hi: int, lo: int) -> str:
    bits = int(hi) << 64 | int(lo)
    return inet_ntoa(bits.to_bytes(16)[12:]) if bits >> 32 == IPV4_MAPPED >> 32 else str(IPv6Address(bits))
