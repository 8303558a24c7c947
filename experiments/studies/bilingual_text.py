"""ETIC against HSIC on English and French text, over each variable's scale.

The texts are the messages of Django (BSD licence), translated by the Django community's
translators. An English message is paired with its translation, with the translation of another
from the same catalogue, or with a random one.
"""

import itertools
from importlib.resources import files
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

import jprob
from experiments.figures import panels
from experiments.run import Report, Run
from experiments.saved import saved_arrays
from experiments.sentences import encode

EXTRA = "text"
ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
PAIRINGS = {"translation": 0, "same catalogue": 1, "random": 2}
STATISTICS = ("etic", "hsic")
SCALES = [0.25, 0.5, 1.0, 2.0, 4.0]
N_PAIRS = 64
# Shorter messages are mostly names of months and languages.
MIN_WORDS = 3


def features() -> dict[str, NDArray]:
    """The embeddings of each distinct message and of its translation, and its catalogue."""
    import polib

    paths = sorted(Path(str(files("django"))).glob("**/locale/fr/LC_MESSAGES/*.po"))
    messages = {
        entry.msgid: (entry.msgstr, number)
        for number, path in enumerate(paths)
        for entry in polib.pofile(str(path)).translated_entries()
        if entry.msgstr and len(entry.msgid.split()) >= MIN_WORDS
    }
    french, catalogues = zip(*messages.values(), strict=True)
    arrays = encode({"english": list(messages), "french": list(french)}, ENCODER)
    accompanied = np.bincount(catalogues)[list(catalogues)] > 1
    return {k: v[accompanied] for k, v in (arrays | {"catalogue": np.array(catalogues)}).items()}


def draw_rows(key: Array, pairing: Array, catalogue: NDArray) -> tuple[Array, Array]:
    """The positions of some English messages, and of their French partners."""
    own_key, other_key, random_key = jax.random.split(key, 3)
    own, random = (
        jax.random.choice(k, len(catalogue), (N_PAIRS,), replace=False)
        for k in (own_key, random_key)
    )
    related = (catalogue == catalogue[:, None]) & ~np.eye(len(catalogue), dtype=bool)
    other = jax.random.categorical(other_key, jnp.where(jnp.asarray(related)[own], 0, -jnp.inf))
    return own, jnp.stack([own, other, random])[pairing]


def study(run: Run) -> Report:
    texts = saved_arrays(run.stores / "features.npz", features)
    english, french = jnp.asarray(texts["english"]), jnp.asarray(texts["french"])
    scales = np.array([[(first, second)] for first in SCALES for second in SCALES])

    def trial(key: Array, pairing: Array) -> dict[str, Array]:
        data_key, key = jax.random.split(key)
        own, partners = draw_rows(data_key, pairing, texts["catalogue"])

        def pvalues(scales: Array) -> dict[str, Array]:
            return {
                name: jprob.independence_test(
                    key,
                    english[own],
                    french[partners],
                    statistic=name,
                    scales=scales,
                    n_resamples=run.size(39, 199),
                ).pvalue
                for name in STATISTICS
            }

        # Every scale and both statistics see the same texts and permutations.
        return jax.lax.map(pvalues, scales)

    result = jprob.power(
        jax.random.key(0),
        trial,
        {"pairing": PAIRINGS},
        n_replicates=run.size(100, 1000),
        store=run.store("tests"),
    )
    table = result.to_pandas()
    table[["outcome", "cell"]] = table.outcome.str.extract(r"(\w+)\[(\d+)\]")
    table[["english_scale", "french_scale"]] = scales[table.pop("cell").astype(int), 0]

    figure, axes = panels(len(PAIRINGS), 2)
    for ax, (name, pairing) in zip(axes, itertools.product(STATISTICS, PAIRINGS), strict=True):
        rows = table[(table.outcome == name) & (table.pairing == pairing)]
        rates = rows.pivot(index="english_scale", columns="french_scale", values="rate").to_numpy()
        image = ax.imshow(rates, vmin=0, vmax=1, origin="lower", cmap="Blues", aspect="auto")
        for (i, j), rate in np.ndenumerate(rates):
            ax.text(j, i, f"{rate:.2f}", ha="center", va="center", color="w" if rate > 0.6 else "k")
        ticks, labels = range(len(SCALES)), [f"{scale:g}" for scale in SCALES]
        ax.set(xticks=ticks, xticklabels=labels, yticks=ticks, yticklabels=labels)
        ax.set(xlabel="French scale / median", ylabel="English scale / median")
        ax.set_title(f"{name.upper()}, {pairing}")
    figure.colorbar(image, ax=axes, shrink=0.6, label="rejection rate at 5%")
    return figure, table
