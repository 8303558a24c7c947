"""Measure the surface's rows, keep them in a file, and print them as one table."""

import importlib
import inspect
import json
import sys
import time
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import jprob
from benchmarks.surface import measure
from benchmarks.surface.case import Case
from benchmarks.timing import PAUSE_SECONDS, print_header, print_row

TOPICS = [
    "transport",
    "dependence",
    "frontiers",
    "projection",
    "estimation",
    "change",
    "simulation",
]
SETTINGS = {"get_memory_budget", "set_memory_budget", "memory_budget"}
SIZES = ["small", "large"]
# In the order of measuring: the first call needs empty caches, and a peer leaves threads spinning.
COLUMNS = ["first", "eager", "overhead", "vmap", "grad", "peer"]

# The measured columns of each row, under "name/size".
Rows = dict[str, dict[str, Any]]


def cases(names: Collection[str] = ()) -> list[Case]:
    """The cases of these topics or functions; by default all."""
    known = [
        (topic, case.name.split(",")[0], case)
        for topic in TOPICS
        for case in importlib.import_module(f"benchmarks.surface.{topic}").CASES
    ]
    functions = {function for _, function, _ in known}
    public = {name for name, value in vars(jprob).items() if inspect.isfunction(value)}
    if missing := public - SETTINGS - functions:
        raise LookupError(f"the surface has no case for {', '.join(sorted(missing))}")
    if unknown := set(names) - functions - set(TOPICS):
        raise LookupError(f"no topic or function is named {', '.join(sorted(unknown))}")
    return [case for *keys, case in known if not names or set(keys) & set(names)]


def load(path: Path) -> Rows:
    return json.loads(path.read_text()) if path.exists() else {}


def update(path: Path, case: Case, size: str, columns: Collection[str]) -> None:
    """Measure these columns of one row, and save each at once."""
    for column in filter(columns.__contains__, COLUMNS):
        if column == "overhead" and size == "large":  # That would be the copy of the data.
            continue
        if "," in case.name and column in ("vmap", "grad"):  # A variant is there for its peer.
            continue
        print(case.name, size, column, file=sys.stderr)
        with warnings.catch_warnings(action="ignore"):  # Peers report each overflow.
            value = getattr(measure, column)(case, getattr(case, size))
        rows = load(path)
        rows.setdefault(f"{case.name}/{size}", {})[column] = value
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(rows, indent=1))
        if column == "peer" and value:
            time.sleep(PAUSE_SECONDS)


def show(rows: Rows, chosen: list[Case]) -> None:
    titles = ["Eager", "Overhead", "First call", "`vmap`", "`grad`", "Peer", "Its time", "Ratio"]
    print_header("The surface, in milliseconds", ["Function", "Data", *titles])
    for case in chosen:
        function, *variant = case.name.split(",")
        for size in SIZES:
            row = rows.get(f"{case.name}/{size}", {})
            peer, theirs = row.get("peer") or ("", None)
            ratio = _digits(theirs / row["eager"]) if theirs and "eager" in row else ""
            times = (row.get(column) for column in ("eager", "overhead", "first", "vmap", "grad"))
            label = ",".join([f"`{function}`", *variant]) if size == "small" else ""
            cells = *map(_milliseconds, times), peer, _milliseconds(theirs), ratio
            print_row(label, getattr(case, size), *cells)


def _milliseconds(seconds: float | None) -> str:
    return "" if seconds is None else _digits(1e3 * seconds)


def _digits(number: float) -> str:
    return f"{float(f'{number:.2g}'):g}"
