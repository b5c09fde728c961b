"""Prompts in which a model must name the person who was not repeated."""

import itertools

import pandas as pd
import torch

NAMES = ["Mary", "John", "Alice", "Tom", "Paul", "Anna", "David", "Sarah"]
PLACES = ["store", "park", "school", "garden"]
THINGS = ["drink", "book", "ring", "ball"]


def prompts(count=32):
    """Return a table of prompts that each have 14 tokens.

    `source` first differs from `text` at the tenth token, and `unlike` differs at every token.
    """
    name_pairs = itertools.islice(itertools.permutations(NAMES, 2), count)
    rows = []
    for number, (first, second) in enumerate(name_pairs):
        place = PLACES[number % 4]
        start = f"When {first} and {second} went to the {place},"
        end = f"gave a {THINGS[number // 4 % 4]} to"
        unlike_start = f"If {second} or {first} ran from a {THINGS[number % 4]};"
        rows.append(
            {
                "text": f"{start} {first} {end}",
                "source": f"{start} {second} {end}",
                "unlike": f"{unlike_start} {second} took the {place} from",
                "answer": f" {first}",
                "foil": f" {second}",
            }
        )
    return pd.DataFrame(rows)


def token_ids(tokenizer, texts, device):
    """Tokenize texts of equal length, with no special tokens, into shape (texts, tokens)."""
    ids = tokenizer(list(texts), add_special_tokens=False).input_ids
    return torch.tensor(ids, device=device)
