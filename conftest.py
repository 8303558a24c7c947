"""Settings and fixtures shared by the tests, the doctests and the manual's examples."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jprob

os.environ.setdefault("MPLBACKEND", "Agg")
# The suite's time is almost all compilation, of programs that then run once on small inputs.
jax.config.update("jax_disable_most_optimizations", True)
if jax.__version__.startswith("0.10."):  # Later versions have dropped this faster code generator.
    os.environ["XLA_FLAGS"] = (
        f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_use_fusion_emitters=false"
    )


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(jax=jax, jnp=jnp, np=np, jprob=jprob)


@pytest.fixture
def float64():
    """Run the test with 64-bit floats enabled."""
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_programs():
    """Thousands of live executables would exhaust the process's memory maps."""
    yield
    jax.clear_caches()
