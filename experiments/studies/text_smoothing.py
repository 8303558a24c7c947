"""Smoothing on real features: human text against GPT-2's.

The human text is the Python language reference (Python Software Foundation). GPT-2 continues the
openings of half its sentences, and is compared with the other half through a sentence encoder.
"""

import numpy as np
from numpy.typing import NDArray

from experiments.run import Report, Run
from experiments.saved import saved_arrays
from experiments.sentences import ENCODER, encode, reference_sentences
from experiments.smoothing import smoothing_on_features

EXTRA = "text"
GENERATOR = "openai-community/gpt2"
# Every text has the same number of tokens, so that length gives nothing away.
PROMPT_TOKENS, TEXT_TOKENS = 5, 20
BATCH_SIZE = 128


def features(n_continuations: int) -> dict[str, NDArray]:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(GENERATOR)
    generator = AutoModelForCausalLM.from_pretrained(GENERATOR)
    sentences = np.random.default_rng(0).permutation(reference_sentences()).tolist()
    tokens = tokenizer(sentences)["input_ids"]
    human = torch.tensor([ids[:TEXT_TOKENS] for ids in tokens if len(ids) >= TEXT_TOKENS])
    torch.manual_seed(0)
    samples = [
        generator.generate(
            prompts,
            attention_mask=torch.ones_like(prompts),
            do_sample=True,
            top_k=50,
            min_length=TEXT_TOKENS,
            max_length=TEXT_TOKENS,
            pad_token_id=tokenizer.eos_token_id,
        )
        for prompts in human[1::2, :PROMPT_TOKENS].repeat(n_continuations, 1).split(BATCH_SIZE)
    ]
    texts = {"human": human[::2], "generated": torch.cat(samples)}
    return encode({name: tokenizer.batch_decode(ids) for name, ids in texts.items()}, ENCODER)


def study(run: Run) -> Report:
    texts = saved_arrays(run.stores / "features.npz", lambda: features(run.size(1, 10)))
    return smoothing_on_features(
        run, texts["human"], texts["generated"], "human and GPT-2 texts", normalize=True
    )
