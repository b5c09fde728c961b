"""The ways to run prompts. All give the same results, and the plainest is the definition."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Strategy:
    """One way to run prompts.

    Attributes
    ----------
    name : What progress lines and the log call it.
    reuses_prefixes : Whether tokens that prompts share are computed once, and an edited run
        computes only the tokens after its first change. This needs a causal model that accepts an
        attention mask of our own.
    skips_blocks : Whether a run starts at its first edited block, and stops once nothing more is
        needed. Without it, the model makes a whole pass and returns its own hidden states.
    pads : Whether sequences of different lengths share a batch.
    batches : Whether several runs share a batch at all.
    """

    name: str
    reuses_prefixes: bool = False
    skips_blocks: bool = False
    pads: bool = False
    batches: bool = True


REUSE_PREFIXES = Strategy("prefix caching", reuses_prefixes=True, skips_blocks=True, pads=True)
SKIP_BLOCKS = Strategy("skipped blocks", skips_blocks=True, pads=True)
SKIP_BLOCKS_UNPADDED = Strategy("skipped blocks without padding", skips_blocks=True)
FULL_PASSES = Strategy("full forward passes", pads=True)
FULL_PASSES_UNPADDED = Strategy("full forward passes without padding")
ONE_AT_A_TIME = Strategy("one run at a time", batches=False)

PLAIN_STRATEGIES = (FULL_PASSES, FULL_PASSES_UNPADDED, ONE_AT_A_TIME)
