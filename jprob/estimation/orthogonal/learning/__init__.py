"""The regressions behind `jprob.learners`."""
