"""Prompts in which a model must name the person who was not repeated."""

import itertools

import pandas as pd

NAMES = ["Mary", "John", "Alice", "Tom", "Paul", "Anna", "David", "Sarah"]
PLACES, THINGS = ["store", "park", "school", "garden"], ["drink", "book", "ring", "ball"]


def prompts(count=32):
    """14 tokens. The source first differs at the tenth; `unlike` differs at every one."""
    rows = []
    for n, (one, two) in enumerate(itertools.islice(itertools.permutations(NAMES, 2), count)):
        start = f"When {one} and {two} went to the {PLACES[n % 4]},"
        end = f"gave a {THINGS[n // 4 % 4]} to"
        unlike = (
            f"If {two} or {one} ran from a {THINGS[n % 4]}; {two} took the {PLACES[n % 4]} from"
        )
        rows.append((f"{start} {one} {end}", f"{start} {two} {end}", unlike, f" {one}", f" {two}"))
    return pd.DataFrame(rows, columns=["text", "source", "unlike", "answer", "foil"])
