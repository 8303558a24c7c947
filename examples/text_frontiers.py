"""Compare sets of sentences through a small encoder. Needs jprob's ``text`` extra.

The sentences come from the Python language reference, which every Python installation carries.
The first run downloads the encoder, 90 MB. Run as ``python -m examples.text_frontiers``.
"""

import argparse
from pydoc_data.topics import topics

import jax
import matplotlib.pyplot as plt
import numpy as np

import jprob
from experiments.sentences import ENCODER, encode, reference_sentences

DATA_MODEL = " ".join((topics["types"] + topics["specialnames"]).split())


def garbled(sentence: str, rng: np.random.Generator) -> str:
    """The sentence with the letters of each word shuffled."""
    return " ".join("".join(rng.permutation(list(word))) for word in sentence.split())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default=ENCODER)
    parser.add_argument("--figure", help="save the frontiers to this file")
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    sentences = rng.permutation(reference_sentences()).tolist()
    reference, held_out = sentences[::2], sentences[1::2]
    corpora = {
        "reference": reference,
        "held out": held_out,
        "one chapter": [s for s in held_out if s in DATA_MODEL],
        "half garbled": [garbled(s, rng) if i % 2 else s for i, s in enumerate(held_out)],
    }
    models = encode(corpora, args.encoder)
    x = models.pop("reference")
    result = jprob.compare_samples(
        jax.random.key(0), x, models, normalize=True, explained_variance=0.9
    )

    print(f"{len(x)} reference sentences in {len(result.p)} bins")
    print("model         sentences  frontier integral  one law  lost variety  lost quality")
    for i, (name, features) in enumerate(models.items()):
        print(
            f"{name:13} {len(features):9} {result.frontier_integral[i]:10.3f} ± "
            f"{result.stderr[i]:.3f} {result.null_frontier_integral[i]:8.3f} "
            f"{result.frontier[i, 0, 0]:13.2f} {result.frontier[i, -1, 1]:13.2f}"
        )
    if args.figure:
        jprob.plot.frontiers(result).set_title("Divergence frontiers of three sets of sentences")
        plt.savefig(args.figure, dpi=120)


if __name__ == "__main__":
    main()
