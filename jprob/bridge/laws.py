"""The bridge's limit laws as a result, with its intervals and samplers."""

import statistics

import jax
import jax.numpy as jnp
from jax import Array

from jprob.core.memory import require_fit
from jprob.core.options import as_count, as_fraction, as_key
from jprob.core.results import Result, static_field


class BridgeLimit(Result):
    r"""How the bridge's value T between samples of size n varies, as n grows.

    With :math:`L_n` the mean of :math:`f(X_i) + g(Y_i)` and independent standard normals Z, Z':

    .. math::
        \sqrt{n}\,(T - \theta) \to N(0, \text{variance}), \qquad
        n\,(T - \theta - L_n) \to \text{bias} + Z^\top a Z' + (Z^\top b Z - \mathrm{tr}\, b)
        + (Z'^\top c Z' - \mathrm{tr}\, c)

    Attributes:
        value: θ, the mean of ``eta`` under the continuous bridge.
        variance: The variance of the first-order law.
        bias: The mean of the second-order law.
        second_order_variance: Its variance.
        correction: B, such that T is near the Sinkhorn value of the same samples plus B / n.
        debiased_value: When the points are samples, ``value`` less its own O(1/n) bias. It is
            ``None`` if the samples' sizes are unknown.
        stderr: Its standard error, or ``None`` likewise.
        singular_values: The decreasing s_k of the bridge's conditional expectation, without the
            trivial 1. The first is the maximal correlation.
        f: The first-order chaos at each row of ``x``, with mean zero.
        g: The same for ``y``.
        a: Second-order coefficients, shape ``(len(x) - 1, len(y) - 1)``, in the bases of singular
            functions. Those have arbitrary signs, and derivatives hold them fixed.
        b: The same, among the functions of ``x``.
        c: The same, among the functions of ``y``.
        paired: Whether the samples are pairs from the bridge, rather than independent.
    """

    value: Array
    variance: Array
    bias: Array
    second_order_variance: Array
    correction: Array
    debiased_value: Array | None
    stderr: Array | None
    singular_values: Array
    f: Array
    g: Array
    a: Array
    b: Array
    c: Array
    paired: bool = static_field()

    def confidence_interval(self, confidence_level: float = 0.95) -> tuple[Array, Array]:
        """The lower and upper limits for the population's θ, around ``debiased_value``."""
        level = as_fraction("confidence_level", confidence_level)
        if self.debiased_value is None or self.stderr is None:
            raise ValueError(
                "confidence_interval: weights do not say how many observations they stand for. "
                "Pass n_observations= to bridge_limit."
            )
        margin = statistics.NormalDist().inv_cdf((1 + level) / 2) * self.stderr
        return self.debiased_value - margin, self.debiased_value + margin

    def sample_second_order(self, key: Array, n_samples: int) -> Array:
        """Draws from the limit of n (T - θ - L), shape ``(n_samples,)``."""
        return _sample_second_order(as_key(key), self, n_samples=self._sample_count(n_samples))

    def sample_permanent(self, key: Array, n_samples: int, *, log: bool = False) -> Array:
        r"""Draws from the limit of permanent(ξ) / n!, with ξ the bridge's density on the pairs.

        .. math:: \prod_k (1 - s_k^2)^{-1/2}
            \exp\frac{2 s_k Z_k Z'_k - s_k^2 (Z_k^2 + Z_k'^2)}{2 (1 - s_k^2)}

        For independent samples the mean is 1. For paired ones Z and Z' have correlation s.

        Args:
            key: A random key.
            n_samples: How many draws.
            log: Return logarithms, which do not underflow at small ``epsilon``.
        """
        count = self._sample_count(n_samples)
        return _sample_permanent(as_key(key), self, n_samples=count, log=bool(log))

    def _sample_count(self, n_samples: int) -> int:
        if self.value.ndim:
            raise ValueError("this is a batch of limit laws: sample from it under jax.vmap.")
        count = as_count("n_samples", n_samples)
        require_fit("the sample", 3 * count * sum(self.a.shape), "Draw fewer at a time")
        return count


@jax.jit(static_argnames="n_samples")
def _sample_second_order(key: Array, law: BridgeLimit, *, n_samples: int) -> Array:
    noise = jax.random.normal(key, (n_samples, sum(law.a.shape)), law.a.dtype)
    z, other = jnp.split(noise, [len(law.a)], axis=1)

    def form(left: Array, matrix: Array, right: Array) -> Array:
        return jnp.sum(jnp.matmul(left, matrix, precision="highest") * right, axis=1)

    quadratic = form(z, law.a, other) + form(z, law.b, z) + form(other, law.c, other)
    return law.bias + quadratic - jnp.trace(law.b) - jnp.trace(law.c)


@jax.jit(static_argnames=("n_samples", "log"))
def _sample_permanent(key: Array, law: BridgeLimit, *, n_samples: int, log: bool) -> Array:
    s = law.singular_values[None, :]
    z, other = jax.random.normal(key, (2, n_samples, s.size), s.dtype)
    gap = (1 - s) * (1 + s)
    # The log density of Z' given Z under the correlation s, less that of Z' alone.
    if law.paired:
        innovation, other = other, s * z + jnp.sqrt(gap) * other
    else:
        innovation = (other - s * z) / jnp.sqrt(gap)
    # Adding 0 * value carries a failed law's NaN even when it has no singular values.
    logs = jnp.sum(other**2 - innovation**2 - jnp.log(gap), axis=1) / 2 + 0 * law.value
    return logs if log else jnp.exp(logs)
