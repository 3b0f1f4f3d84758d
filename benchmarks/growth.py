"""Time and memory from 100 flows to ten million. `--scale 5` goes on to fifty million."""

from benchmarks.measure import Row, report
from benchmarks.traffic import detect, usual

SIZES = (1_000_000, 4_000_000, 10_000_000)


def rows(scale: float = 1.0) -> list[Row]:
    """Start-up is the run on 100 flows, and is taken off the others' time."""
    traffic = usual(scale)
    detect([traffic.learning, traffic.learned], "--home", traffic.home)  # compiles
    small, middle, large = (round(size * scale) for size in SIZES)
    sizes = sorted({100, 10_000, small, middle, large})
    runs = {size: detect(traffic.laps(size), "--home", traffic.home) for size in sizes}
    first, last = (1e6 * (runs[size].cpu - runs[100].cpu) / size for size in (small, large))
    earlier, peak = runs[middle].peak_mib, runs[large].peak_mib
    return [
        *(Row(f"{size:,} flows", run.cpu, f"CPU-s, {run.peak_mib:,.0f} MiB") for size, run in runs.items()),
        Row(f"time at {large:,} flows", last, "CPU µs/flow", f"at {small:,}", first, at_most=1.5),
        Row(f"memory at {large:,} flows", peak, "MiB", f"at {middle:,}", earlier, at_most=1.25),
    ]


if __name__ == "__main__":
    report(rows, __doc__)
