"""Reuse a function's trace while nothing that the function can read has changed.

A snapshot lists its code and, recursively, its defaults, closure and the globals that it names.
Only what is known to be plain is listed: numbers, text, small arrays, built-in containers, Python
functions and the functions of the numerical libraries. Anything else, such as an object, a random
generator or a file, could change unseen, so such a function is traced on each call.
"""

import builtins
import dataclasses
import dis
import functools
import sys
import types
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax
import numpy as np

from jprob.core.memory import get_memory_budget

Trace = TypeVar("Trace")

# Their functions read nothing but their arguments and the settings below.
LIBRARIES = frozenset(["jax", "jprob", "math", "functools", "operator", "_operator"])
SETTINGS = (
    "jax_enable_x64",
    "jax_default_matmul_precision",
    "jax_default_prng_impl",
    "jax_threefry_partitionable",
    "jax_numpy_dtype_promotion",
    "jax_numpy_rank_promotion",
)
# Other functions of NumPy and of Python include random draws, input and output.
PURE = frozenset(
    [
        *(np.array, np.asarray, np.arange, np.linspace, np.zeros, np.ones, np.eye),
        *(abs, all, any, bool, dict, enumerate, float, int, isinstance, len, list, map, max, min),
        *(pow, range, reversed, round, slice, sorted, str, sum, tuple, zip, TypeError, ValueError),
    ]
)
SCALARS = frozenset([bool, int, float, complex, str, type(None)])
NUMPY_SCALARS = (np.number, np.bool_, np.dtype)
CONTAINERS = frozenset([tuple, list, dict])
UNSEEN_EFFECTS = frozenset(["IMPORT_NAME", "LOAD_NAME", "LOAD_BUILD_CLASS", "STORE_GLOBAL"])
# Past these a snapshot costs as much as a trace, or would keep much of the user's data alive.
MAX_ENTRIES, MAX_ARRAY_BYTES = 400, 2**17
KEPT_TRACES = 128
_MISSING = object()


def remembered(trace: Callable[[Any, Any], Trace], subject: Any, examples: Any) -> Trace:
    """``trace(subject, examples)``, from an earlier call if that must have given the same.

    Args:
        trace: A function of this package, whose result holds no tracer of its own making.
        subject: The user's function, alone or among other values.
        examples: Arrays in containers, of which only the shapes and types matter.
    """
    snapshot = _Snapshot()
    try:
        snapshot.add(subject)
        snapshot.add_shapes(examples)
    except _Unlisted:
        return trace(subject, examples)
    settings = (*(getattr(jax.config, name) for name in SETTINGS), get_memory_budget())
    slot = _slot((trace, settings, jax.sharding.get_abstract_mesh(), *snapshot.entries))
    # The kept trace may share memory with the arrays that it was made from.
    if not slot or any(array.tobytes() != content for array, content in slot[1].arrays):
        slot[:] = trace(subject, examples), snapshot
    return slot[0]


@functools.lru_cache(maxsize=KEPT_TRACES)
def _slot(key: Hashable) -> list[Any]:
    return []


class _Unlisted(Exception):
    """Something could change without showing in a snapshot."""


@dataclasses.dataclass
class _Snapshot:
    entries: list[Any] = dataclasses.field(default_factory=list)
    # Held, so that the ids among the entries are given to no other objects.
    objects: list[Any] = dataclasses.field(default_factory=list)
    arrays: list[tuple[np.ndarray, bytes]] = dataclasses.field(default_factory=list)
    n_bytes: int = 0
    # Where the entries of each function that has been listed begin.
    starts: dict[types.FunctionType, int] = dataclasses.field(default_factory=dict)

    def add(self, value: Any) -> None:
        kind = type(value)
        if len(self.entries) > MAX_ENTRIES:  # This also ends any cycle.
            raise _Unlisted
        if kind in CONTAINERS:
            self._add_container(value, self.add)
        elif kind in SCALARS or isinstance(value, NUMPY_SCALARS):
            self.entries.append((kind, repr(value)))
        elif kind is jax.ShapeDtypeStruct:
            self.add_shapes(value)
        elif kind is np.ndarray or isinstance(value, jax.Array):
            self._add_array(value)
        elif _is_library(value):
            self._add_identity(value)
        elif kind is types.FunctionType and value in self.starts:
            self.entries.append((kind, self.starts[value]))
        elif kind is types.FunctionType:
            start = len(self.entries)
            self._add_function(value)
            self.starts[value] = start
        elif kind in (functools.partial, jax.tree_util.Partial):
            self.entries.append(kind)
            self.add((value.func, value.args, value.keywords, vars(value)))
        else:
            raise _Unlisted

    def add_shapes(self, value: Any) -> None:
        if type(value) in CONTAINERS:
            self._add_container(value, self.add_shapes)
        elif isinstance(value, jax.core.Tracer):
            self.entries.append(value.aval)
        elif isinstance(value, jax.Array | np.ndarray | np.generic | jax.ShapeDtypeStruct):
            self.entries.append((value.shape, value.dtype, getattr(value, "weak_type", False)))
        else:
            self.add(value)

    def _add_container(self, container: Any, add: Callable[[Any], None]) -> None:
        self.entries.append((type(container), len(container)))
        for item in container.items() if type(container) is dict else container:
            add(item)

    def _add_identity(self, value: Any) -> None:
        self.entries.append(id(value))
        self.objects.append(value)

    def _add_array(self, array: Any) -> None:
        if isinstance(array, jax.core.Tracer) or array.dtype == object:
            raise _Unlisted
        self.n_bytes += array.nbytes
        if self.n_bytes > MAX_ARRAY_BYTES:
            raise _Unlisted
        if isinstance(array, np.ndarray):  # It can change in place.
            self.arrays.append((array, content := array.tobytes()))
            self.entries.append((array.shape, array.dtype, content))
        else:
            self._add_identity(array)

    def _add_function(self, function: types.FunctionType) -> None:
        self._add_identity(function.__code__)
        try:
            cells = [cell.cell_contents for cell in function.__closure__ or ()]
        except ValueError:  # A variable that has no value yet.
            raise _Unlisted from None
        extras = function.__defaults__, function.__kwdefaults__, vars(function)
        self.add((cells, extras) if any(extras) else cells)
        if _in_library(function.__globals__.get("__name__")):
            return
        for name, *attributes in _global_names(function.__code__):
            value = function.__globals__.get(name, getattr(builtins, name, _MISSING))
            for attribute in attributes:
                if type(value) is types.ModuleType:
                    value = vars(value).get(attribute, _MISSING)
            self.add(value)


def _in_library(module: Any) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in LIBRARIES


def _is_library(value: Any) -> bool:
    """A library's own module or top-level function, and not a user's function that it wraps."""
    if type(value) is types.ModuleType:
        return _in_library(value.__name__)
    if not callable(value):
        return False
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if _in_library(module) and isinstance(name, str):
        return getattr(sys.modules.get(module or ""), name, None) is value
    if type(value) is np.ufunc:
        return vars(np).get(name or "") is value
    if type(value) is jax.numpy.ufunc:
        return vars(jax.numpy).get(name or "") is value
    return type(value) in (type, types.BuiltinFunctionType) and value in PURE


@functools.lru_cache(maxsize=1024)
def _global_names(code: types.CodeType) -> tuple[tuple[str, ...], ...]:
    """Each global that the code or a function within it reads, with the attributes that follow."""
    chains: list[list[str]] = []
    chain: list[str] = []
    for instruction in dis.get_instructions(code):
        if instruction.opname in UNSEEN_EFFECTS:
            raise _Unlisted
        if instruction.opname == "LOAD_GLOBAL":
            chains.append(chain := [instruction.argval])
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            chain.append(instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            chain = []
    inner = (_global_names(item) for item in code.co_consts if isinstance(item, types.CodeType))
    return tuple(dict.fromkeys(sum(inner, tuple(map(tuple, chains)))))
