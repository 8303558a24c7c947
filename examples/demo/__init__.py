"""A tour of jprob on real data. Each module has a ``run(ax)`` that prints and draws."""
