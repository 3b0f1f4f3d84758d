"""IP protocols and service ports, by the names that sensors give them."""

ICMP, TCP, UDP, ICMPV6 = 1, 6, 17, 58
FIN, SYN, RST, PSH, ACK, URG = 1, 2, 4, 8, 16, 32
WITH_PORTS = (TCP, UDP, 33, 132, 136)

# The one name that we write for each IANA number.
PROTOCOL_NAMES = {
    0: "hopopt", 1: "icmp", 2: "igmp", 3: "ggp", 4: "ipv4", 5: "st", 6: "tcp", 8: "egp", 9: "igp", 12: "pup",
    17: "udp", 27: "rdp", 33: "dccp", 41: "ipv6", 43: "ipv6-route", 44: "ipv6-frag", 46: "rsvp", 47: "gre",
    50: "esp", 51: "ah", 54: "narp", 55: "mobile", 58: "ipv6-icmp", 59: "ipv6-nonxt", 60: "ipv6-opts",
    88: "eigrp", 89: "ospf", 94: "ipip", 97: "etherip", 98: "encap", 103: "pim", 108: "ipcomp", 112: "vrrp",
    115: "l2tp", 124: "isis", 132: "sctp", 136: "udplite", 137: "mpls-in-ip", 139: "hip",
}  # fmt: skip

PROTOCOL_NUMBERS = {name: number for number, name in PROTOCOL_NAMES.items()} | {
    "icmp6": 58, "icmpv6": 58, "ipv6_icmp": 58, "ospfigp": 89, "ipencap": 4, "ipnip": 4, "ipv6-crypt": 50,
    "ipv6-auth": 51, "ipv6-no": 59, "frag6": 44, "carp": 112,
    "rtp": 17, "rtcp": 17, "udt": 17,  # Argus names what it finds inside UDP
}  # fmt: skip

# What Argus lists beside its IP flows; "man" is its own status report.
NOT_IP = frozenset({
    "arp", "rarp", "llc", "man", "ipx/spx", "ipx", "lldp", "stp", "cdp", "loop", "eapol", "pppoe", "decnet",
    "atalk", "aarp", "ether", "wlan",
})  # fmt: skip

# Argus prints these in place of port numbers unless it is run with -n.
SERVICE_PORTS = {
    "ftp-data": 20, "ftp": 21, "ssh": 22, "telnet": 23, "smtp": 25, "domain": 53, "bootps": 67, "bootpc": 68,
    "tftp": 69, "http": 80, "www": 80, "kerberos": 88, "pop3": 110, "sunrpc": 111, "ntp": 123, "epmap": 135,
    "netbios-ns": 137, "netbios-dgm": 138, "netbios-ssn": 139, "imap": 143, "imap2": 143, "snmp": 161,
    "snmptrap": 162, "bgp": 179, "ldap": 389, "https": 443, "microsoft-ds": 445, "isakmp": 500, "syslog": 514,
    "submission": 587, "ipp": 631, "ldaps": 636, "imaps": 993, "pop3s": 995, "ms-sql-s": 1433, "ssdp": 1900,
    "nfs": 2049, "mysql": 3306, "ms-wbt-server": 3389, "sip": 5060, "mdns": 5353, "postgresql": 5432,
    "http-alt": 8080,
}  # fmt: skip


def flags_of_letters(text: str) -> int:
    """TCP flags from their initials in lower case, such as ...ap.sf."""
    return sum(1 << bit for bit, letter in enumerate("fsrpau") if letter in text)
