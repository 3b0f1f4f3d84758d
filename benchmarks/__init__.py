"""Speed and memory beside their peers. `python -m benchmarks` runs the whole table."""
