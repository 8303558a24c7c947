"""Sentences of the Python language reference, and an encoder, which needs the ``text`` extra."""

import re
from pydoc_data.topics import topics

import numpy as np
from numpy.typing import NDArray

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
BATCH_SIZE = 64


def reference_sentences() -> list[str]:
    """Distinct sentences of prose, in a fixed order."""
    text = " ".join(" ".join(topics.values()).split())
    sentences = re.split(r"(?<=\.) (?=[A-Z])", text)
    prose = (s for s in sentences if not re.search(r"[=|>]|--|\*\*", s))
    return sorted({sentence for sentence in prose if 6 <= len(sentence.split()) <= 40})


def encode(corpora: dict[str, list[str]], name: str = ENCODER) -> dict[str, NDArray[np.float32]]:
    """Each sentence's mean token embedding."""
    import torch
    from transformers import AutoModel, AutoTokenizer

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
