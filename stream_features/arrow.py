"""Arrow data as polars takes it quickest."""

import pyarrow as pa


class Exported:
    """Through the C interface, a batch goes in one step, and pyarrow's slow `compute` is not imported."""

    def __init__(self, data: pa.RecordBatch | pa.Array) -> None:
        self.__arrow_c_array__ = data.__arrow_c_array__
