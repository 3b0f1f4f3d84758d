"""The paper's data, each set as five columns and a label.

The paper names neither the UNSW-NB15 and Kyoto columns that it used nor how it windowed ADFA-LD. The
choices here follow its five features, and were made before any result was seen.
"""

import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
import polars as pl

from detector.study.table.columns import find_column, measure
from detector.study.table.reading import Dialect, read_table
from stream_features.errors import UserError


@dataclass(frozen=True)
class Dataset:
    name: str
    columns: list[str]
    rows: np.ndarray
    """float64[n, 5]"""
    anomalous: np.ndarray
    """bool[n], by the makers' labels."""


def synthetic() -> Dataset:
    """The 400 normal and 40 anomalous points of the paper's Table 3."""
    random = np.random.RandomState(42)
    rows = np.vstack([random.normal(0, 1, (400, 5)), random.normal(3, 0.7, (40, 5))])
    return Dataset("synthetic", [f"d{n}" for n in range(1, 6)], rows, np.arange(440) >= 400)


# Packets a second; connections of the same service and source; jitter; connections of the same source;
# bytes sent. The table has no addresses or times, so the five features cannot be computed from it.
_UNSW_COLUMNS = ["rate", "ct_srv_src", "sjit", "ct_src_ltm", "sbytes"]


def load_unsw(path: Path) -> Dataset:
    """UNSW-NB15 (Moustafa and Slay), from its training or testing table."""
    cells = read_table(path).cells
    values = _numbers(path, cells, [*_UNSW_COLUMNS, "label"])
    return Dataset("UNSW-NB15", _UNSW_COLUMNS, values[:, :-1], values[:, -1] != 0)


# Positions among the 24 fields. The paper asks for duration, bytes, local activity and endpoints.
_KYOTO_FIELDS = 24
_KYOTO_COLUMNS = {"duration": 1, "source_bytes": 3, "destination_bytes": 4, "count": 5, "dst_host_count": 9}
_KYOTO_LABEL = 18  # 1 is normal, -1 a known attack, -2 an unknown one


def load_kyoto(path: Path) -> Dataset:
    """Kyoto 2006+ (Song et al.), from one day's tab-separated file or a folder of them."""
    names = [f"column_{field}" for field in (*_KYOTO_COLUMNS.values(), _KYOTO_LABEL)]
    days = []
    for day in _files(path, ("*.txt", "*.txt.gz")) if path.is_dir() else [path]:
        cells = read_table(day, Dialect("\t", ".", header=False)).cells
        if cells.width != _KYOTO_FIELDS:
            raise UserError(f"{day} has {cells.width} fields a line; Kyoto 2006+ has {_KYOTO_FIELDS}")
        days.append(_numbers(day, cells, names))
        if not np.isin(days[-1][:, -1], (1, -1, -2)).all():
            raise UserError(f"field {_KYOTO_LABEL} of {day} is not a Kyoto 2006+ label: 1, -1 or -2")
    values = np.vstack(days)
    return Dataset("Kyoto 2006+", list(_KYOTO_COLUMNS), values[:, :-1], values[:, -1] < 0)


_ADFA_WINDOW = 100
_ADFA_COLUMNS = ["rate", "entropy", "gap_variance", "endpoints", "z"]
_ADFA_FOLDERS = {"Training_Data_Master": False, "Validation_Data_Master": False, "Attack_Data_Master": True}


def load_adfa(path: Path) -> Dataset:
    """ADFA-LD (Creech and Hu), from its zip or folder. A row is a window, and bears its trace's label."""
    features, anomalous = [], []
    for name, content in _adfa_files(path):
        folder = next((part for part in PurePosixPath(name).parts if part in _ADFA_FOLDERS), None)
        if folder is None or PurePosixPath(name).name.startswith("."):
            continue
        try:
            calls = np.array(content.split(), np.int64)
        except (ValueError, OverflowError):
            raise UserError(f"{name!r} in {path} is not a list of system-call numbers") from None
        features.append(trace_features(calls))
        anomalous += [_ADFA_FOLDERS[folder]] * len(features[-1])
    if not anomalous:
        raise UserError(f"{path} holds no ADFA-LD traces: expected folders such as Attack_Data_Master")
    return Dataset("ADFA-LD", _ADFA_COLUMNS, np.vstack(features), np.array(anomalous))


def trace_features(calls: np.ndarray, window: int = _ADFA_WINDOW) -> np.ndarray:
    """[windows, 5], for each whole run of `window` calls. A trace has no clock, so position is its time.

    rate: changes of call, per step. entropy: of the calls, in bits. gap_variance: of the steps from each
    call to its next use. endpoints: distinct calls. z: the entropy against the trace's earlier windows.
    """
    windows = calls[: len(calls) // window * window].reshape(-1, window)
    order = windows.argsort(axis=1, kind="stable")
    repeated = np.diff(np.take_along_axis(windows, order, axis=1)) == 0
    gaps = np.ma.masked_array(np.diff(order), ~repeated)
    uses = np.array([(row[:, None] == row).sum(axis=1) for row in windows]).reshape(-1, window)
    entropy = np.log2(window / uses).mean(axis=1)
    z = [
        (entropy[n] - entropy[:n].mean()) / max(entropy[:n].std(), 0.1) if n else 0
        for n in range(len(entropy))
    ]
    return np.column_stack(
        [
            (np.diff(windows) != 0).mean(axis=1),
            entropy,
            np.ma.filled(gaps.var(axis=1, ddof=1), 0),
            window - repeated.sum(axis=1),
            z,
        ]
    )


def _adfa_files(path: Path) -> Iterator[tuple[str, bytes]]:
    try:
        if path.is_dir():
            yield from ((file.as_posix(), file.read_bytes()) for file in _files(path, ("*.txt",)))
        else:
            with zipfile.ZipFile(path) as archive:
                names = sorted(name for name in archive.namelist() if name.endswith(".txt"))
                yield from ((name, archive.read(name)) for name in names)
    except (OSError, zipfile.BadZipFile) as error:
        raise UserError(f"cannot read {path}: {error}") from None


def _files(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    if not (
        found := sorted((file for pattern in patterns for file in folder.rglob(pattern)), key=Path.as_posix)
    ):
        raise UserError(f"{folder} holds no {patterns[0]} files")
    return found


def _numbers(path: Path, cells: pl.DataFrame, names: list[str]) -> np.ndarray:
    try:
        values = measure(cells, [find_column(cells, name) for name in names], []).values
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    if (gaps := np.argwhere(np.isnan(values))).size:
        raise UserError(f"{path}: row {gaps[0, 0] + 1} has no number in {names[gaps[0, 1]]}")
    return values
