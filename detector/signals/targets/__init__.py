"""Floods and sprays: what reaches a home host, against its own habit.

Shards are split by source, so none sees such an attack whole, and each must know at once that its own
sources are part of one. So the router keeps watch (`watch`) over the few targets that are busy enough to
matter. It sends a sample of an attack to one shard (`reports`), which words it (`signal`), and it marks the
attack's flows for all (`crowds`).
"""
