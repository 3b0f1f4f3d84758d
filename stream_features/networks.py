"""Networks as ranges of the 128-bit addresses in a flow batch."""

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


def address_text(hi: int, lo: int) -> str:
    bits = int(hi) << 64 | int(lo)
    return inet_ntoa(bits.to_bytes(16)[12:]) if bits >> 32 == IPV4_MAPPED >> 32 else str(IPv6Address(bits))
