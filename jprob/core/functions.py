"""Pass users' functions into jitted kernels.

Caching a kernel on a function's identity goes wrong twice: a fresh lambda compiles again, and an
old function whose global has changed returns the old answer. So a plain function is traced on each
call, the arrays that it closes over become arguments, and the cache is keyed on what it computes.
`jprob.core.snapshots` spares that trace where it cannot have changed.
"""

import dataclasses
import operator
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from jprob.core.snapshots import remembered

# Callable pytrees from these packages read nothing but their own fields.
SELF_CONTAINED = ("jprob.", "ott.")


@dataclasses.dataclass(frozen=True)
class _Program:
    fingerprint: Hashable
    output_tree: Any
    jaxpr: Any = dataclasses.field(compare=False)
    # Held so that its id, which the fingerprint may contain, is not given to another function.
    source: Any = dataclasses.field(compare=False)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TracedFunction:
    """A pytree that is called like the function it came from, on arguments of the same shapes."""

    constants: list[Any]
    program: _Program = dataclasses.field(metadata={"static": True})

    def __call__(self, *args: Any) -> Any:
        outputs = jax.core.eval_jaxpr(self.program.jaxpr, self.constants, *jax.tree.leaves(args))
        return jax.tree.unflatten(self.program.output_tree, outputs)


def as_function(name: str, function: Any, *examples: Any, source: Any = None) -> Any:
    """A callable pytree that a kernel takes as an ordinary, differentiable argument.

    Args:
        name: The argument's name, for errors.
        function: Any callable. The arrays of one that is a pytree, such as a
            ``jax.tree_util.Partial``, may change or be traced without a new trace.
        examples: Arrays or ``jax.ShapeDtypeStruct`` shaped like the arguments of later calls.
        source: The user's own callable, if ``function`` is a wrapper that each call makes anew.
    """
    if not callable(function):
        raise ValueError(f"{name} must be a function, got a {type(function).__name__}.")
    numeric = (jax.Array, np.ndarray, np.number, int, float)
    leaves, tree = jax.tree.flatten(function)
    if not all(isinstance(leaf, numeric) for leaf in leaves):
        return remembered(_traced, (function, function if source is None else source), examples)
    if type(function).__module__.startswith(SELF_CONTAINED):
        return function
    skeleton = jax.tree.unflatten(tree, [0] * len(leaves))
    return Partial(operator.call, remembered(_traced_pytree, skeleton, (leaves, *examples)), leaves)


def is_literal(atom: Any) -> bool:
    """Whether an operand of a jaxpr is a constant, and not a variable."""
    # The class is in `jax.extend`, whose import takes longer than any of this package's modules.
    return hasattr(atom, "val")


def _traced(functions: tuple[Any, Any], examples: tuple[Any, ...]) -> TracedFunction:
    function, source = functions
    return _trace(function, examples, source, id(source))


def _traced_pytree(skeleton: Any, examples: tuple[Any, ...]) -> TracedFunction:
    tree = jax.tree.structure(skeleton)

    def function(leaves: list[Any], *args: Any) -> Any:
        return jax.tree.unflatten(tree, leaves)(*args)

    return _trace(function, examples, tree, tree)


def _trace(
    function: Callable[..., Any], examples: tuple[Any, ...], source: Any, source_id: Hashable
) -> TracedFunction:
    with jax.default_matmul_precision("highest"):
        # The lambda is new each time, which gets past JAX's own cache of traces.
        traced, output = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*examples)
    fingerprint = _fingerprint(traced.jaxpr, source_id)
    program = _Program(fingerprint, jax.tree.structure(output), traced.jaxpr, source)
    return TracedFunction(list(traced.consts), program)


def _fingerprint(jaxpr: Any, source_id: Hashable) -> Hashable:
    """Equal only for programs that compute the same from the same constants and arguments."""
    positions: dict[Any, int] = {}

    def variable(atom: Any) -> Hashable:
        if is_literal(atom):
            return atom.aval, np.asarray(atom.val).tobytes()
        return atom.aval, positions.setdefault(atom, len(positions))

    def parameter(value: Any, opaque: bool) -> Hashable:
        if hasattr(value, "eqns"):
            # The outer jaxpr keeps these constants alive, so their ids are theirs alone.
            constants = tuple(map(id, getattr(value, "consts", ())))
            return _fingerprint(getattr(value, "jaxpr", value), source_id), constants
        if isinstance(value, tuple | list):
            return tuple(parameter(item, opaque) for item in value)
        return source_id if opaque or not isinstance(value, Hashable) else value

    def equation(eqn: Any) -> Hashable:
        # Custom derivative rules and callbacks are Python objects that each trace makes anew.
        opaque = eqn.primitive.name.startswith("custom_") or "callback" in eqn.primitive.name
        params = tuple((key, parameter(value, opaque)) for key, value in eqn.params.items())
        return eqn.primitive, params, tuple(map(variable, [*eqn.invars, *eqn.outvars]))

    inputs = tuple(map(variable, [*jaxpr.constvars, *jaxpr.invars]))
    return inputs, tuple(map(equation, jaxpr.eqns)), tuple(map(variable, jaxpr.outvars))
