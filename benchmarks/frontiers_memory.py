"""The peak memory of comparing 100,000 + 100,000 features, beyond the input."""

import argparse
import resource
import sys

import jax

import jprob
from benchmarks.frontiers import embeddings
from benchmarks.timing import duration, print_header, print_row, time_once

FUNCTIONS = {"compare_samples": jprob.compare_samples, "mauve": jprob.mauve_from_features}


def peak_gib() -> float:
    """The most memory that this process has held. macOS counts bytes, and Linux KiB."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**30 if sys.platform == "darwin" else 2**20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--function", choices=FUNCTIONS, default="mauve")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--columns", type=int, default=1280)
    parser.add_argument("--bins", type=int, help="fewer than the recipe's make it much quicker")
    parser.add_argument("--decay", type=float, default=1.2, help="0 leaves PCA little to remove")
    args = parser.parse_args()
    x, y = embeddings(args.rows, args.columns, args.decay)
    key, before = jax.random.key(0), peak_gib()
    seconds, result = time_once(lambda: FUNCTIONS[args.function](key, x, y, n_bins=args.bins))  # type: ignore[operator]
    columns = ["function", "bins", "columns clustered", "steps", "first call", "GiB beyond input"]
    print_header(f"{args.rows} + {args.rows} features of dimension {args.columns}", columns)
    extra = f"{peak_gib() - before:.2f}"
    print_row(args.function, len(result.p), result.rank, result.n_iter, duration(seconds), extra)


if __name__ == "__main__":
    main()
