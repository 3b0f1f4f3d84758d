"""Reasons and commands in an analyst's words, for pages and the terminal alike."""

import os
import re

from detector.config.detection import SuppressionRule
from detector.records.commands import Command, Suppress, Undo, Verdict
from detector.records.incident import Reason, SampleFlow
from detector.records.kinds import kind_of
from detector.triage.units import moment

VERDICTS = {"acknowledged": "Acknowledged", "threat": "Real threat", "expected": "Expected"}


def kind(name: str) -> str:
    return kind_of(name).title


def deed(text: str, host: str = "") -> str:
    """What a host did, for a row that already names it."""
    text = text.removeprefix(f"{host} ")
    return text[:1].upper() + text[1:]


def cause(reason: str) -> str:
    """Why records were skipped or rejected."""
    from stream_features.formats import explain  # loads the readers, which few pages need

    return deed(explain(reason).replace("_", " "))


def failure(error: BaseException) -> str:
    """Without the numbers that the operating system gives its errors."""
    text = str(error) or type(error).__name__
    text = re.sub(
        r"\[Errno (\d+)\] Connect call failed \(.*?\)", lambda match: os.strerror(int(match[1])), text
    )
    return re.sub(r"\[Errno -?\d+\] ", "", text)


def service(of: Reason | SampleFlow) -> str:
    return "/".join(str(part) for part in (of.proto, of.port) if part is not None)


def scope(rule: Suppress | SuppressionRule) -> str:
    fields = {"host": _short(rule.host), "peer": _short(rule.peer), "port": rule.port, "reason": rule.reason}
    return ", ".join(f"{name} {value}" for name, value in fields.items() if value is not None)


def _short(network: str | None) -> str | None:
    return network and network.removesuffix("/128" if ":" in network else "/32")


def action(command: Command, target: Command | None = None) -> str:
    """`target` is what an undo takes back, if that is known."""
    if isinstance(command, Suppress):
        return f"Suppress {scope(command)}" + (f" until {moment(command.expires)}" if command.expires else "")
    if isinstance(command, Verdict):
        return f"{VERDICTS[command.verdict]}: incident {command.incident} of {command.host}"
    if isinstance(command, Undo):
        return f"Undo “{action(target)}”" if target else f"Undo {command.target}"
    return f"{command.action.capitalize()} the reference"
