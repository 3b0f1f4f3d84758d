"""What a piece of text lists: an address, a network or a domain, or else why it is left out."""

from contextlib import suppress
from ipaddress import IPv4Network

import idna
import numpy as np
import polars as pl

from detector.signals.indicators.matching import IPV4_BITS, MASKS
from stream_features.addresses import parse_addresses, spell_addresses
from stream_features.domains import LOCAL, POPULAR, RENTED, name_facts, spelled
from stream_features.networks import IPV4_MAPPED, PRIVATE, network_bits

KIND = pl.Enum(["address", "network", "domain"])

UNREADABLE = "no address, network or domain"
UNSEEN = "of a type that flows do not show, such as a hash or an e-mail address"
NO_TOP = "under no public top-level domain"
WIDE = "wider than a /8, or a /16 in IPv6"
RESERVED = "private, loopback, multicast or otherwise reserved"
SUFFIX = "a public suffix, under which anyone can register"
SHARED = "a URL on a popular site, of which logs show only the site"

_RESERVED = (*PRIVATE, "0.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "224.0.0.0/3", "::/96", "ff00::/8")
_WIDEST_IPV4, _WIDEST_IPV6 = 8, 16
_LONGEST = 2048  # characters that are looked at
_FANGS = {
    f"{left}{word}{right}": meaning
    for left, right in ("[]", "()", "{}")
    for word, meaning in {".": ".", "dot": ".", ":": ":", "://": "://", "/": "/", "at": "@", "@": "@"}.items()
} | {"\\.": ".", "[.": ".", ".]": "."}
_WRAPPING = " \t\"'`<>“”‘’«»\u00a0\u200b\u200e\u200f\ufeff"
_PARTS = (
    r"^(?:(?P<scheme>[a-z][a-z0-9+.-]*://)(?:[^/?#@]*@)?)?"
    r"(?P<host>[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*|\[[0-9a-f:.]+\]|[^/:?#\s]+)(?::\d{1,5})?(?P<path>[/?#]\S*)?$"
)
_DOMAIN = r"^(?:[a-z0-9_-]{1,63}\.)*[a-z][a-z0-9-]{1,62}$"
_OTHER_TYPES = r"^(?:[0-9a-f]{32,128}|[^@/\s]+@[^@/\s]+|cve-\d+-\d+)$"
_NETMASKS = {str(IPv4Network((0, length)).netmask): str(length) for length in range(33)}


def refanged(text: pl.Expr) -> pl.Expr:
    """Without the brackets that keep people from clicking. Schemes such as hxxp need no repair."""
    fangs = _FANGS | {fang.upper(): meaning for fang, meaning in _FANGS.items()}
    spaced = {f" {fang} ": meaning for fang, meaning in fangs.items() if meaning == "." and len(fang) > 2}
    return text.str.replace_many(fangs | spaced, leftmost=True)


def classify(texts: pl.Series) -> pl.DataFrame:
    """For each text `value`, `kind`, `hi`, `lo`, `prefix` and `popular`, or a `cause` that is not null."""
    parts = _parts(texts)
    text, offsets = spelled(parts["host"])
    bits, is_address = parse_addresses(text, offsets[:-1], offsets[1:])
    parts = parts.with_row_index()
    addresses = _addresses(parts.filter(is_address), bits[is_address])
    return pl.concat([addresses, _domains(parts.filter(~is_address))], how="diagonal").sort("index")[:, 1:]


def _parts(texts: pl.Series) -> pl.DataFrame:
    text = refanged(pl.col("text").fill_null("").str.head(_LONGEST).str.to_lowercase())
    frame = texts.to_frame("text").select(text.str.strip_chars(_WRAPPING).str.strip_chars_end(".,;"))
    # Most entries are bare, and need not be taken apart.
    is_bare = pl.col("text").str.contains(r"^[a-z0-9][a-z0-9._-]*$")
    dressed = (
        pl.when(~is_bare)
        .then("text")
        .str.replace(r"^(?:\*?\.|\|\|)|\^$", "")  # wildcards, and the rules of ad blockers
        .str.strip_suffix("^")
        .str.replace(r"^(\d+\.\d+\.\d+)\.\*$", "${1}.0/24")
    )
    frame = frame.with_columns(is_bare=is_bare, parts=dressed.str.extract_groups(_PARTS)).unnest("parts")
    host = pl.when("is_bare").then("text").otherwise("host").str.strip_suffix(".")
    return frame.with_columns(host=host)


def _addresses(parts: pl.DataFrame, bits: np.ndarray) -> pl.DataFrame:
    suffix = pl.when(pl.col("scheme").is_null()).then(pl.col("path").str.extract(r"^/([\d.]+)$"))
    length = suffix.replace(_NETMASKS).cast(pl.Int32, strict=False).fill_null(-IPV4_BITS - 1)
    length += pl.when(pl.col("host").str.contains(":", literal=True)).then(0).otherwise(IPV4_BITS)
    given = parts.select(pl.when(suffix.is_null()).then(128).otherwise(length)).to_series().to_numpy()
    prefixes = given.clip(0, 128)
    bits = bits & (own := MASKS[prefixes])
    is_ipv4 = (bits[:, 0] == 0) & (bits[:, 1] >> np.uint64(32) == IPV4_MAPPED >> 32)
    reserved = np.zeros(len(bits), np.bool_)
    for hi, lo, mask_hi, mask_lo in np.array([network_bits(network) for network in _RESERVED], np.uint64):
        reserved |= ((bits[:, 0] ^ hi) & mask_hi & own[:, 0] | (bits[:, 1] ^ lo) & mask_lo & own[:, 1]) == 0
    lengths = prefixes - IPV4_BITS * is_ipv4
    frame = pl.DataFrame(
        {"index": parts["index"], "value": spell_addresses(bits), "hi": bits[:, 0], "lo": bits[:, 1]}
    )
    is_network = pl.Series(prefixes < 128)
    return frame.with_columns(
        value=pl.when(is_network).then(pl.format("{}/{}", "value", pl.Series(lengths))).otherwise("value"),
        kind=pl.when(is_network).then(pl.lit("network", KIND)).otherwise(pl.lit("address", KIND)),
        prefix=pl.Series(prefixes, dtype=pl.UInt8),
        cause=_first_cause(
            (given != prefixes, UNREADABLE),
            (lengths < np.where(is_ipv4, _WIDEST_IPV4, _WIDEST_IPV6), WIDE),
            (reserved, RESERVED),
        ),
    )


def _domains(parts: pl.DataFrame) -> pl.DataFrame:
    names = parts["host"].fill_null("")
    foreign = (names.str.contains(r"[^\x00-\x7f]") & (names.str.len_chars() <= 253)).arg_true()
    names = names.scatter(foreign, pl.Series([_punycode(name) for name in names[foreign]], dtype=pl.String))
    is_name = (names.str.contains(_DOMAIN) & (names.str.len_bytes() <= 253)).to_numpy()
    facts = name_facts(names.set(pl.Series(~is_name), None))
    standing, is_suffix = facts["standing"], is_name & (facts["domain"] == 0)
    # Whether a name is one tenant's shows in that any other first label would fare the same.
    doubtful = np.flatnonzero(is_suffix | (standing & (POPULAR | RENTED) != 0))
    others = np.zeros_like(facts)
    others[doubtful] = name_facts(names[doubtful].str.replace(r"^[^.]+", "any-other-label"))
    is_tenant = (standing & RENTED != 0) & (standing == others["standing"])
    is_popular = (standing & (POPULAR | RENTED) != 0) & ~is_tenant
    # A rule such as *.compute.amazonaws.com makes a suffix of what is one customer's machine.
    is_suffix &= (others["domain"] != 0) | (names.str.count_matches(".", literal=True) < 3).to_numpy()
    is_single = ~names.str.contains(".", literal=True).to_numpy()
    return parts.select(
        "index",
        value=names,
        kind=pl.lit("domain", KIND),
        popular=pl.Series(is_popular),
        cause=_first_cause(
            (parts["text"].str.contains(_OTHER_TYPES).to_numpy(), UNSEEN),
            (~is_name | is_single, UNREADABLE),
            (standing & LOCAL != 0, NO_TOP),
            (is_suffix, SUFFIX),
            (is_popular & (parts["scheme"].is_not_null() | parts["path"].is_not_null()).to_numpy(), SHARED),
        ),
    )


def _punycode(name: str) -> str:
    with suppress(UnicodeError):
        return idna.encode(name, uts46=True).decode()
    return name


def _first_cause(*checks: tuple[np.ndarray, str]) -> pl.Expr:
    return pl.coalesce(pl.when(pl.Series(fails)).then(pl.lit(cause)) for fails, cause in checks)
