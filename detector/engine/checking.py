"""Refuses a command that a shard could not carry out, so that none ever enters a log."""

from detector.config.detection import DetectionSettings, SuppressionRule
from detector.engine import export
from detector.records.commands import Command, Rebase, Recall, StoryVerdict, Suppress, Verdict
from detector.signals.density.muting import compile_rules
from detector.signals.density.rulings import rulings_of
from stream_features.errors import UserError
from stream_features.packing import key_of_host


def check(command: Command | Recall, detection: DetectionSettings) -> None:
    try:
        if isinstance(command, Rebase) and command.action == "import":
            export.unpack(command.exported, detection)
        elif isinstance(command, Suppress):
            SuppressionRule(
                host=command.host,
                peer=command.peer,
                domain=command.domain,
                site=command.site,
                port=command.port,
                reason=command.reason,
            )
            compile_rules([command])
        elif isinstance(command, Verdict | StoryVerdict):
            verdicts = [command] if isinstance(command, Verdict) else command.verdicts
            for verdict in verdicts:
                key_of_host(verdict.host, verdict.site, verdict.machine)
                rulings_of([verdict])
    except (ValueError, OverflowError) as error:
        cause = error.errors()[0]["msg"] if hasattr(error, "errors") else error
        raise UserError(f"cannot carry out the command {command.id}: {cause}") from None
