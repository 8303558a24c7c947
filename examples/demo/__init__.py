"""A tour of jprob on real data. Each topic has a ``run(ax)`` that prints and draws."""
