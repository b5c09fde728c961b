"""The ways to name blocks and heads."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np
from pydantic import BeforeValidator, Field, Tag

from layerclaims._schema import NAME_OR_LIST
from layerclaims._words import listing
from layerclaims.errors import LayerclaimsError
from layerclaims.models.layers import Position, locate

Head = tuple[int, int]  # a block, and one of its heads
BlocksArgument: TypeAlias = int | str | Sequence[int | str]
HeadsArgument: TypeAlias = str | Sequence[str | Head]

Blocks = Annotated[
    Annotated[Position, Tag("<name>")]
    | Annotated[tuple[Position, ...], Field(min_length=1), Tag("<list>")],
    NAME_OR_LIST,
]


def _check_head(value: Any) -> Any:
    name = ".".join(map(str, value)) if isinstance(value, list | tuple) else value
    if not (isinstance(name, str) and re.fullmatch(r"[0-9]{1,4}\.[0-9]{1,4}", name)):
        raise ValueError(f'{value!r:.60} is not a head. Write "9.10", for block 9 and head 10')
    return name


HeadName = Annotated[str, BeforeValidator(_check_head)]


def parse_heads(names: str | Sequence[str]) -> list[Head]:
    """Turn names such as "9.6" into heads, in rising order and without repeats."""
    heads = set()
    for name in [names] if isinstance(names, str) else names:
        block, head = name.split(".")
        heads.add((int(block), int(head)))
    return sorted(heads)


def locate_block(position: int | str, blocks: int) -> int:
    """Find the block that a position names. A percentage is the block that reads that layer."""
    if isinstance(position, str):
        return min(locate(position, blocks), blocks - 1)
    return locate(position, blocks - 1)


def chosen_blocks(positions: Blocks | None, blocks: int) -> list[int]:
    """List the blocks that `blocks=` names, in its order, or all of them for None."""
    if positions is None:
        return list(range(blocks))
    numbers = []
    for position in positions if isinstance(positions, tuple) else [positions]:
        number = locate_block(position, blocks)
        if not 0 <= number < blocks:
            raise LayerclaimsError(
                f"The model has no block {position}. Name one from 0 to {blocks - 1}."
            )
        if number in numbers:
            raise LayerclaimsError(f"`blocks` names block {number} twice. Remove the repeat.")
        numbers.append(number)
    return numbers


def in_words(positions: Blocks | None) -> str:
    """Describe the blocks that `blocks=` names, as in "block 3 and the last block"."""
    if positions is None:
        return "every block"
    names = []
    for position in positions if isinstance(positions, tuple) else [positions]:
        if isinstance(position, str):
            names.append(f"the block at {position} of the depth")
        elif position < 0:
            names.append("the last block" if position == -1 else f"block {-position} from the end")
        else:
            names.append(f"block {position}")
    return listing(names)


def window_around(block: int, size: int, blocks: int) -> range:
    """Return `size` blocks around one, cut off at the model's ends, as Meng et al. (2022) do.

    An even window has one block more before the block than after it.
    """
    first = block - size // 2
    return range(max(first, 0), min(first + size, blocks))


def refuse_absent_heads(chosen: Sequence[Head], blocks: int, heads: int) -> None:
    for block, head in chosen:
        if block >= blocks or head >= heads:
            raise LayerclaimsError(
                f"The model has no head {block}.{head}. Name one from 0.0 to "
                f"{blocks - 1}.{heads - 1}."
            )


def head_sets(
    chosen: Sequence[Head], heads: int, draws: int, rng: np.random.Generator
) -> list[list[Head]]:
    """List the chosen heads, and then random sets with as many heads from each of their blocks.

    `chosen` is in rising order, and `heads` is the number of heads in a block. If there are no more
    than `draws` other such sets, they are all listed.
    """
    chosen_head_blocks = [block for block, _ in chosen]
    counts = {block: len(list(group)) for block, group in itertools.groupby(chosen_head_blocks)}
    sets = [list(chosen)]
    if math.prod(math.comb(heads, count) for count in counts.values()) <= draws + 1:
        options = []
        for block, count in counts.items():
            options.append(itertools.combinations([(block, head) for head in range(heads)], count))
        every_set = (list(itertools.chain(*parts)) for parts in itertools.product(*options))
        return sets + [head_set for head_set in every_set if head_set != sets[0]]
    for _ in range(draws):
        drawn: list[Head] = []
        for block, count in counts.items():
            numbers = sorted(rng.choice(heads, count, replace=False).tolist())
            drawn += [(block, head) for head in numbers]
        sets.append(drawn)
    return sets
