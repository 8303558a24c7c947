"""A folder of Parquet files that a sweep adds to and resumes from; see docs/simulation.md."""

import contextlib
import hashlib
import json
import math
import os
import re
import time
import uuid
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jprob.core.options import import_extra
from jprob.simulation.identity import difference
from jprob.simulation.ledger import Ledger
from jprob.simulation.tables import entry_name, scalar_columns

FORMAT_VERSION = 1
METADATA_KEY = b"jprob.sweep"
CHUNK_NAME = re.compile(r"chunk-[0-9a-f]{32}\.parquet")
# A larger output is one column of lists, since Parquet is slow with thousands of columns.
MAX_SPLIT_ENTRIES = 64
# Finished rows wait for a hundredth of the time spent so far, within these limits, so that a short
# run loses little and a long one does not write a million files.
SAVE_SECONDS = (0.5, 60.0)
SAVE_SHARE = 0.01
# A temporary file this old was left by a killed process.
STALE_SECONDS = 3600


def as_folder(store: Any) -> Path:
    """The path of a store."""
    if not isinstance(store, str | os.PathLike) or store == "" or "://" in str(store):
        raise ValueError(f"store must be the path of a local or mounted folder, got {store!r}.")
    return Path(store).expanduser().absolute()


class Store:
    """Keeps a folder in step with a ledger.

    Attributes:
        saved: The rows that need no writing: they are in the folder, or another process has them.
    """

    def __init__(self, folder: Path, identity: dict[str, Any], ledger: Ledger) -> None:
        """Open or create the folder, and enter its rows in the ledger."""
        self._arrow = import_extra("pyarrow", "store")
        self._parquet = import_extra("pyarrow.parquet", "store")
        self._folder, self._identity, self._ledger = folder, identity, ledger
        self._labels = {name: self._arrow.array(x) for name, x in ledger.grid.labels.items()}
        self._opened = self._due = time.monotonic()
        if folder.exists() and not folder.is_dir():
            raise ValueError(f"store must be a folder, but {folder} is a file.")
        folder.mkdir(parents=True, exist_ok=True)
        damaged = [path for path in sorted(folder.glob("[!._]*.parquet")) if not self._read(path)]
        self._tidy(damaged)
        self.saved = ledger.finished.copy()

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.save()

    def save(self) -> None:
        """Write the finished rows that are not yet saved, as one file."""
        rows = np.flatnonzero(self._ledger.finished & ~self.saved)
        if rows.size:
            self._write(self._encode(rows))
            self.saved[rows] = True
            now = time.monotonic()
            self._due = now + float(np.clip(SAVE_SHARE * (now - self._opened), *SAVE_SECONDS))

    def _write(self, content: bytes) -> None:
        # Readers skip names that start with a dot. A write that Ctrl-C made us repeat gets the
        # same final name, so it leaves no duplicate.
        temporary = self._folder / f".{uuid.uuid4().hex}.tmp"
        try:
            with temporary.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(self._folder / _chunk_name(content))
        except OSError as error:
            raise OSError(
                error.errno,
                f"sweep cannot write to the store {self._folder}: {error.strerror}. The chunks "
                "already in it are intact. Free some space or fix the folder, and the same call "
                "resumes.",
            ) from error
        finally:
            with contextlib.suppress(OSError):
                temporary.unlink()

    def _encode(self, rows: NDArray[Any]) -> bytes:
        arrow, ledger = self._arrow, self._ledger
        points, replicates = np.divmod(rows, ledger.n_replicates)
        columns = {
            name: self._labels[name].take(i) for name, i in ledger.grid.positions(points).items()
        }
        columns |= {"replicate": replicates, "failed": ledger.failed[rows]}
        small = {name: x[rows] for name, x in ledger.columns.items() if _is_split(x)}
        columns |= scalar_columns(small)
        for name, column in ledger.columns.items():
            if name not in small:
                entries = arrow.array(column[rows].ravel())
                columns[name] = arrow.FixedSizeListArray.from_arrays(entries, column[0].size)
        metadata = {METADATA_KEY: json.dumps({"format": FORMAT_VERSION, **self._identity})}
        sink = arrow.BufferOutputStream()
        table = arrow.table(columns, metadata=metadata)
        self._parquet.write_table(table, sink, use_dictionary=list(self._labels))
        return sink.getvalue().to_pybytes()

    def _read(self, path: Path) -> bool:
        """Enter a file's rows in the ledger. False if it is damaged."""
        if not CHUNK_NAME.fullmatch(path.name):
            raise ValueError(
                f"the store {self._folder} holds {path.name}, which no sweep wrote. Move that "
                "file, or use another folder."
            )
        try:
            content = path.read_bytes()
        except FileNotFoundError:  # Another process of this sweep has set it aside.
            return False
        if _chunk_name(content) != path.name:
            return False
        file = self._parquet.ParquetFile(self._arrow.BufferReader(content))
        self._check(json.loads(file.metadata.metadata[METADATA_KEY]))
        self._decode(file.read())
        return True

    def _check(self, stored: dict[str, Any]) -> None:
        if stored["format"] != FORMAT_VERSION:
            raise ValueError(
                f"the store {self._folder} has format {stored['format']}, and this jprob reads "
                f"format {FORMAT_VERSION}. Upgrade jprob."
            )
        if reason := difference(stored, self._identity):
            raise ValueError(
                f"the store {self._folder} holds results of {reason}. To start afresh, use another "
                "folder or delete this one."
            )

    def _decode(self, table: Any) -> None:
        compute, ledger = import_extra("pyarrow.compute", "store"), self._ledger
        table = table.filter(compute.less(table["replicate"], ledger.n_replicates))
        points = np.zeros(len(table), np.int64)
        for name, labels in self._labels.items():
            points = points * len(labels) + compute.index_in(table[name], labels).to_numpy()
        outputs = []
        for name, column in ledger.columns.items():
            output = np.empty((len(table), *column.shape[1:]), column.dtype)
            if _is_split(column):
                for index in np.ndindex(column.shape[1:]):
                    output[(slice(None), *index)] = table[entry_name(name, index)].to_numpy()
            else:
                output[:] = compute.list_flatten(table[name]).to_numpy().reshape(output.shape)
            outputs.append(output)
        ledger.record(points * ledger.n_replicates + table["replicate"].to_numpy(), outputs)

    def _tidy(self, damaged: list[Path]) -> None:
        """Hide damaged files from other readers, and remove what killed writers left."""
        for path in damaged:
            with contextlib.suppress(FileNotFoundError):
                path.replace(path.with_name(f".{path.name}.damaged"))
        if damaged:
            warnings.warn(
                f"{len(damaged)} damaged file(s) in {self._folder} were renamed to .*.damaged, and "
                "their replicates will be computed again.",
                RuntimeWarning,
                stacklevel=2,
            )
        for path in self._folder.glob(f".{'[0-9a-f]' * 32}.tmp"):
            with contextlib.suppress(OSError):
                if time.time() - path.stat().st_mtime > STALE_SECONDS:
                    path.unlink()


def _is_split(column: NDArray[Any]) -> bool:
    return math.prod(column.shape[1:]) <= MAX_SPLIT_ENTRIES


def _chunk_name(content: bytes) -> str:
    return f"chunk-{hashlib.sha256(content).hexdigest()[:32]}.parquet"
