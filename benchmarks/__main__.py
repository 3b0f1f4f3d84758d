"""The whole speed table: each figure beside its peer, against its target."""

import math
import sys
import traceback
from importlib import import_module

from benchmarks.measure import Row, report

TOPICS = ("density", "detect", "kafka", "race", "records")


def rows(scale: float = 1.0) -> list[Row]:
    table = []
    for topic in TOPICS:
        print(f"Measuring {topic}", file=sys.stderr)
        try:
            table += import_module(f"benchmarks.{topic}").rows(scale)
        except Exception:  # a missing broker should not cost the other figures
            traceback.print_exc()
            table.append(Row(f"{topic}: not measured, see the error above", math.nan, "", at_least=0))
    return table


if __name__ == "__main__":
    report(rows, __doc__)
