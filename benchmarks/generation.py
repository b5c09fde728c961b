"""Time `generate` against one batched call of transformers' `generate` for each condition.

Usage: python benchmarks/generation.py [MODEL] [--at reply|all] [--conditions N]

There are 16 chat prompts of unequal length, 20 conditions and 16 new tokens. Each condition adds a
multiple of one vector to the middle block's input. Our time is that of a whole call on a loaded
model with an empty cache, and so includes the unedited replies and the checks.
"""

import argparse
import functools

import numpy as np
import torch
from common import empty_cache, timed

import layerclaims as lc

NEW_TOKENS = 16
TOPICS = ["rain", "a long train journey", "my neighbour's dog", "learning to bake bread at home"]
REQUESTS = ["Describe {}.", "Tell me about {}.", "Write a line on {}.", "What do you think of {}?"]
CHATS = [
    [{"role": "user", "content": request.format(topic)}] for request in REQUESTS for topic in TOPICS
]


def add_to_states(vector, at, _module, args):
    """Add a vector to a block's input. The reply's position is the last one of each pass."""
    states = args[0].clone()
    positions = -1 if at == "reply" else slice(None)
    states[:, positions] += vector
    return states, *args[1:]


@torch.no_grad()
def by_transformers(model, vectors, at):
    """Steer with a plain hook. Return a list for each vector, with the reply to each chat."""
    tokenizer = model.tokenizer
    texts = tokenizer.apply_chat_template(CHATS, add_generation_prompt=True, tokenize=False)
    options = {"padding": True, "padding_side": "left", "add_special_tokens": False}
    inputs = tokenizer(texts, return_tensors="pt", **options).to(model.device)
    block = model.model.model.layers[model.blocks // 2]
    replies = []
    for vector in vectors:
        with block.register_forward_pre_hook(functools.partial(add_to_states, vector, at)):
            ids = model.model.generate(**inputs, do_sample=False, max_new_tokens=NEW_TOKENS)
        new_ids = ids[:, inputs.input_ids.shape[1] :]
        replies.append(tokenizer.batch_decode(new_ids, skip_special_tokens=True))
    return replies


def by_layerclaims(model, vectors, at):
    """Steer with `lc.generate`. Return the replies, of shape (vectors, chats)."""
    conditions = {}
    for number, vector in enumerate(vectors):
        add = functools.partial(torch.add, other=vector)
        conditions[str(number)] = lc.Edit("residual", model.blocks // 2, add, at=at)
    with empty_cache():
        texts = lc.generate(model, CHATS, conditions, max_new_tokens=NEW_TOKENS).texts
    return texts.drop(columns="unedited").to_numpy().T


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--at", choices=["reply", "all"], default="reply")
    parser.add_argument("--conditions", type=int, default=20)
    arguments = parser.parse_args()
    model = lc.load(arguments.model)
    direction = torch.randn(model.width, generator=torch.Generator().manual_seed(0))
    direction = direction.to(model.device)
    vectors = [scale * direction for scale in np.linspace(-3, 3, arguments.conditions)]
    with empty_cache():
        lc.generate(model, CHATS[:1], max_new_tokens=1)  # Imports are not timed.

    # Ours runs on both sides of the peer, so that both meet the same load on the machine.
    seconds_before, our_replies = timed(by_layerclaims, model, vectors, arguments.at)
    peer_seconds, peer_replies = timed(by_transformers, model, vectors, arguments.at)
    seconds_after, _ = timed(by_layerclaims, model, vectors, arguments.at)
    our_seconds = (seconds_before + seconds_after) / 2
    print(
        f"transformers: {peer_seconds:.1f} s. "
        f"layerclaims: {seconds_before:.1f} s, and {seconds_after:.1f} s."
    )
    print(f"layerclaims is {peer_seconds / our_seconds:.2f} times as fast.")
    equal_count = np.sum(our_replies == np.array(peer_replies, object))
    print(f"{equal_count} of {our_replies.size} replies are equal.")


if __name__ == "__main__":
    main()
