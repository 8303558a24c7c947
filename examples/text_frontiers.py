"""Compare sets of sentences through a small encoder. Needs jprob's ``text`` extra.

The sentences come from the Python language reference, which every Python installation carries.
The first run downloads the encoder, 90 MB. Run as ``python -m examples.text_frontiers``.
"""

import argparse
import re
from pydoc_data.topics import topics

import jax
import matplotlib.pyplot as plt
import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModel, AutoTokenizer

import jprob

BATCH_SIZE = 64
DATA_MODEL = " ".join((topics["types"] + topics["specialnames"]).split())


def reference_sentences() -> list[str]:
    """Distinct sentences of prose, in a fixed order."""
    text = " ".join(" ".join(topics.values()).split())
    sentences = re.split(r"(?<=\.) (?=[A-Z])", text)
    prose = (s for s in sentences if not re.search(r"[=|>]|--|\*\*", s))
    return sorted({sentence for sentence in prose if 6 <= len(sentence.split()) <= 40})


def garbled(sentence: str, rng: np.random.Generator) -> str:
    """The sentence with the letters of each word shuffled."""
    return " ".join("".join(rng.permutation(list(word))) for word in sentence.split())


def encode(corpora: dict[str, list[str]], name: str) -> dict[str, NDArray[np.float32]]:
    """Each sentence's mean token embedding."""
    tokenizer, encoder = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)

    @torch.inference_mode()
    def embed(batch: list[str]) -> NDArray[np.float32]:
        tokens = tokenizer(batch, padding=True, truncation=True, return_tensors="pt")
        mask = tokens["attention_mask"][..., None]
        return ((encoder(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1)).numpy()

    # Batches of similar length waste little on padding.
    texts = sorted(set().union(*corpora.values()), key=lambda text: (len(text), text))
    rows = np.vstack([embed(texts[i : i + BATCH_SIZE]) for i in range(0, len(texts), BATCH_SIZE)])
    features = dict(zip(texts, rows, strict=True))
    return {label: np.array([features[s] for s in corpus]) for label, corpus in corpora.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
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
