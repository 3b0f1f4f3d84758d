"""Arrow data as polars takes it quickest, and as kernels do."""

import numpy as np
import pyarrow as pa


class Exported:
    """Through the C interface, a batch goes in one step, and pyarrow's slow `compute` is not imported."""

    def __init__(self, data: pa.RecordBatch | pa.Array) -> None:
        self.__arrow_c_array__ = data.__arrow_c_array__


def text_and_ends(values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Views of large strings or binaries: value i is `text[ends[i]:ends[i + 1]]`. A null may have text."""
    _, ends, text = values.buffers()
    own = slice(values.offset, values.offset + len(values) + 1)
    # Always read-only, or Numba would compile for both kinds.
    return (
        np.frombuffer(memoryview(text or b"").toreadonly(), np.uint8),
        np.frombuffer(memoryview(ends).toreadonly(), np.int64)[own],
    )
