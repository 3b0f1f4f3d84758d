"""The important asset that a host has attacked, if any."""

from collections.abc import Sequence

from detector.config.assets import asset_of
from detector.records.incident import Asset, Reason, Victim, telling

# The peer of any other kind is a controller, a store or a resolver.
_ATTACKS = ("burst", "port_scan", "sweep", "lateral", "download", "break_in")
_IMPORTANT = ("high", "critical")


def is_important(asset: Asset | None) -> bool:
    return asset is not None and asset.criticality in _IMPORTANT


def victim_of(reasons: Sequence[Reason], assets: dict[str, Asset]) -> Victim | None:
    """Only a peer that a reason singles out: a sweep of a whole network is aimed at none of its hosts."""
    if not assets:
        return None
    peers = (
        peer
        for reason in telling(reasons)
        if reason.kind in _ATTACKS
        for peer in (reason.peer, *reason.peer_ranges)
        if peer and "/" not in peer
    )
    victims = [
        Victim(address=peer, asset=asset)
        for peer in peers
        if (asset := asset_of(assets, peer)) and is_important(asset)
    ]
    return max(victims, key=lambda victim: victim.asset.criticality == "critical", default=None)


def victim_text(victim: Victim) -> str:
    name = f"{victim.asset.name} ({victim.address})" if victim.asset.name else victim.address
    rank = "a critical asset" if victim.asset.criticality == "critical" else "an asset of high importance"
    return f"Its targets include {name}, {rank}"  # the sentence before may tell of another peer
