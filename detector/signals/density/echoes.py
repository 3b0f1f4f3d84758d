"""Muted, expected or retried flows fill their windows, so that a host's other flows there look as busy.

Each of the first excuses one of the others, so a few cannot hide many. A service's window is where an
attack on another peer would show, so there only a small part of its flows is excused.
"""

from typing import Any

from stream_features.kernels import inline
from stream_features.window import HOST_VIEW

ECHO_FIELDS = {"echo_until": "i8", "echoes": "i4", "echoes_spent": "i4", "echo_period": "u4"}
_FEW, _SMALL_PART = 30, 0.1


@inline
def start_echo(echo: Any, now: int, length: int, window: Any) -> None:
    """`echo` has ECHO_FIELDS, and `length` is the window's."""
    echo.echoes = min((echo.echoes if now < echo.echo_until else 0) + 1, int(window.flows))
    echo.echo_until = now + length


@inline
def take_echo(echo: Any, now: int, length: int, window: Any, view: int) -> bool:
    """Whether one more of the other flows is excused."""
    if now >= echo.echo_until or echo.echoes < 1:
        return False
    period = now // length & 0xFFFFFFFF
    if echo.echo_period != period:
        echo.echo_period, echo.echoes_spent = period, 0
    if view != HOST_VIEW and echo.echoes_spent >= _FEW + _SMALL_PART * window.flows:
        return False
    echo.echoes -= 1
    echo.echoes_spent += 1
    return True
