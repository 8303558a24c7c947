"""One row of the contract test, and the input changes that rows declare as invariances."""

import dataclasses
from collections.abc import Callable

import numpy as np


@dataclasses.dataclass(frozen=True)
class Case:
    """A public function with small valid inputs.

    Attributes:
        name: The public name, then optionally "/" and a variant.
        call: Takes the arrays and returns a float array that summarises the answer.
        make_args: Draws the float64 NumPy arrays from a generator. Shapes never vary. The first
            is data, in which a NaN, an infinity or no rows at all is bad input.
        order: How many derivatives are compared with finite differences: 0, 1 or 2.
        invariances: Named maps from arguments to arguments that leave the answer unchanged.
        bad_inputs: Maps from arguments to refused arguments, keyed by a pattern of the message.
        tolerance: The relative error allowed in float32.
        step: The finite-difference step.
        random_draws_follow_dtype: The answer is a Monte Carlo value from float draws, which JAX
            makes differently in each precision, so the two are not compared.
    """

    name: str
    call: Callable
    make_args: Callable
    order: int = 2
    invariances: dict[str, Callable] = dataclasses.field(default_factory=dict)
    bad_inputs: dict[str, Callable] = dataclasses.field(default_factory=dict)
    tolerance: float = 1e-3
    step: float = 1e-4
    random_draws_follow_dtype: bool = False


def changing(positions, change):
    """Apply `change` to the arguments at these positions."""
    return lambda *args: tuple(change(a) if i in positions else a for i, a in enumerate(args))


def shifted(*positions):
    """A shift that would erase the data if it were rounded to float32 first."""
    return changing(positions, lambda array: array + 1e8)


def rescaled(*positions, by=1e3):
    return changing(positions, lambda array: array * by)


def reordered(*positions):
    return changing(positions, lambda array: np.roll(array[::-1], 2, axis=0))
