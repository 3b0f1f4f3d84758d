"""Intrusions on the calm network. Times are minutes from its start."""

import numpy as np

from tests.support.engine import addresses, made, sweep

INFECTED = addresses("10.0", range(4, 24))


def worm(minute, hosts=INFECTED, apart=1.5, port=445):
    return [sweep(minute + apart * n, host, port, count=150, minutes=1) for n, host in enumerate(hosts)]


def beacon(minute, host, peer, minutes=100):
    return made(f"beacon{host}{peer}", minute + np.arange(0, minutes, 0.5), host, peer, 8443, 900, 400)


def entry(minute, host, peer, port=3389, sent=40_000):
    return made(f"entry{minute}{host}{peer}", [minute], host, peer, port, sent, 2 * sent)
