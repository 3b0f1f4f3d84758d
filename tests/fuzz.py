"""Coverage-guided fuzzing of our own parsers, with bounds checks compiled into the kernels.

python -m tests.fuzz TARGET FOLDER -max_total_time=600

The targets are in `fuzz_targets.py`. The folder keeps the kernels, the corpora and the inputs that failed.
"""

import os
import random
import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
FLAGS = (
    "-max_len=4000",
    "-keep_seed=1",  # kernels and polars report no coverage, so seeds that differ only to them would go
    "-rss_limit_mb=4096",  # under atheris, memory grows with every run
)
# Values at the edges, which changes of single bytes would seldom reach.
WORDS = (
    *(b"null", b"true", b"[]", b"{}", b'""', b"-1", b"1e999", b"NaN", b"9" * 20, b"65536", b"4294967296"),
    *(b"", b"0", b"256", b"9999", b"%d" % (2**63 - 1), b"%d" % (2**64 - 1), b"0.0.0.0", b"ff02::1"),
    *(b"\\u0000", b"\\ud800", b"\\u001b", b"\\n", b"\r\n", b"\xff", b"::", b"/0", b"..", b"xn--", b":60"),
    *(letter.encode() for letter in "é٣İ\u00a0\u2028\u202e\ufeff\U0001f600"),
)


def mutated(data, most, seed):
    """Half the time a whole value changes, as most changes of bytes only break the syntax around it."""
    import atheris

    rng = random.Random(seed)
    values = list(re.finditer(rng.choice([rb"\d+", rb"\w+", rb"[\w.:/+-]+", rb'"[^"]*"']), data))
    if not values or rng.random() < 0.5:
        return atheris.Mutate(data, most)
    old, new = rng.choice(values), rng.choice([rng.choice(WORDS), rng.choice(values)[0]])
    new = rng.choice([new, new, old[0] + new, old[0] * 70])
    return (data[: old.start()] + new + data[old.end() :])[:most]


def modules(*patterns, holding=""):
    paths = (path for pattern in patterns for path in ROOT.glob(pattern))
    found = (path for path in paths if re.search(holding, path.read_text()))
    return {".".join(path.relative_to(ROOT).with_suffix("").parts) for path in found}


def require_bounds_checks():
    import numpy as np

    from stream_features.addresses import parse_addresses

    try:
        parse_addresses(np.zeros(9, np.uint8)[:1], np.array([2]), np.array([3]))
    except IndexError:
        return
    sys.exit("the kernels in this folder were compiled without bounds checks")


def main(target, folder, *flags):
    folder = Path(folder).absolute()
    (corpus := folder / target).mkdir(parents=True, exist_ok=True)
    os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(folder / "kernels"), POLARS_MAX_THREADS="1")
    import atheris

    # Numba cannot compile instrumented functions, so modules with kernels are left as they are.
    kernels = modules("stream_features/**/*.py", holding=r"(?m)^@(\w*kernel|inline|inner|pasted|intrinsic)")
    parsers = modules("detector/indicators/*.py", "detector/history/terms.py", "detector/triage/lookup.py")
    left = kernels | modules("detector/**/*.py") - parsers
    with atheris.instrument_imports(include=["stream_features", "detector"], exclude=list(left)):
        from tests.fuzz_targets import TARGETS

    require_bounds_checks()
    seeds, check = TARGETS[target]
    for number, seed in enumerate(seeds()):
        (corpus / f"seed{number}").write_bytes(seed)
        check(seed, folder)  # so that compiling is not taken from the time
    atheris.Setup(
        [sys.argv[0], *FLAGS, f"-artifact_prefix={corpus}-", *flags, str(corpus)],
        lambda data: check(data, folder),
        custom_mutator=mutated,
    )
    atheris.Fuzz()


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
