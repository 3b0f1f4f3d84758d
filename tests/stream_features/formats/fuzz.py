"""Coverage-guided fuzzing of the readers, with bounds checks compiled into the kernels.

pip install atheris
python -m tests.stream_features.formats.fuzz -max_total_time=600
"""

import os
import re
import sys
import tempfile
from pathlib import Path


def main():
    scratch = Path(tempfile.mkdtemp(prefix="rhowatch-fuzz-"))
    os.environ |= {
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_CACHE_DIR": str(scratch / "kernels"),
        "POLARS_MAX_THREADS": "1",
    }
    import atheris

    # Numba cannot compile instrumented functions, so modules with kernels are left as they are.
    root = Path(__file__).parents[3]
    sources = root.glob("stream_features/**/*.py")
    kernels = [path for path in sources if re.search("(?m)^@(kernel|inline)", path.read_text())]
    left = [".".join(path.relative_to(root).with_suffix("").parts) for path in kernels]
    with atheris.instrument_imports(include=["stream_features"], exclude=left):
        from tests.stream_features.formats.invariants import OPTIONS, check_file, check_messages, seeds

    def check(data):
        if data:
            choice = data[0] % len(OPTIONS)
            check_messages(data[1:], choice)
            check_file(data[1:], choice, scratch)

    (scratch / "corpus").mkdir()
    for number, (choice, seed) in enumerate(seeds()):
        (scratch / "corpus" / str(number)).write_bytes(bytes([choice]) + seed)
        check(bytes([choice]) + seed)
    atheris.Setup(
        [*sys.argv, f"-artifact_prefix={scratch}/", "-max_len=3000", str(scratch / "corpus")], check
    )
    atheris.Fuzz()


if __name__ == "__main__":
    main()
