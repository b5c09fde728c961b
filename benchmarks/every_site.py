"""Patch every site of every language model of the installed transformers, against plain hooks.

Usage: python benchmarks/every_site.py [NAME ...]

The plain hooks go on the modules that layerclaims found, so this checks the runner on every
architecture. That those modules are the right ones is checked in two other ways. Here, a block
whose attention and MLP are set to zero must act as if it were deleted. And the tests compare every
site with modules that are named by hand, on a dozen architectures.
"""

import argparse
import contextlib
import io
import multiprocessing
import os
import resource
import sys
import warnings
from collections import Counter
from dataclasses import dataclass

from common import ROOT

os.environ |= {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
sys.path.append(str(ROOT / "tests"))

import architectures
import numpy as np
import pandas as pd
import tiny_models
import torch
from plain_hooks import PROJECTIONS, Plain
from transformers.models.auto import modeling_auto

import layerclaims as lc
from layerclaims.models import loader
from layerclaims.models.network import Network
from layerclaims.models.sites import Sites
from layerclaims.models.work import Point

SITES = ("residual", "query", "key", "value", "heads", "attention", "neurons", "mlp")
POSITION = 3  # of the token that is patched
MASK_POSITION = 2  # of the token that a masked model predicts
MEMORY_LIMIT_BYTES = 12 * 2**30  # A model that stays large must fail, and not exhaust the machine.


@dataclass(frozen=True)
class Outcome:
    """How the check of one site ended."""

    kind: str  # such as "refused" or "wrong"
    detail: str  # the size of the error, or the cause of a refusal or a crash


class PlainHooksAtFoundModules(Plain):
    """The tests' plain hooks, on the modules that layerclaims found and not ones named by hand."""

    def __init__(self, model, sites):
        super().__init__(model, (sites.network.blocks, "", "", ""))
        self.sites = sites

    def hook(self, site, block, change):
        """Have `change` edit a site's states in place, and return the hook's handle."""
        if site == "residual":
            return super().hook(site, block, change)
        module, _, columns = self.sites.location(Point(site, block))
        if site not in PROJECTIONS:
            self.modules[site, block] = module
            return super().hook(site, block, change)

        columns = columns or slice(None)  # A fused projection has only some columns for this site.

        def change_columns(_module, _inputs, output):
            if isinstance(output, tuple):  # I-BERT also returns a scaling factor.
                return change_columns(_module, _inputs, output[0]), *output[1:]
            states = output.reshape(-1, output.shape[-1]).clone()
            projection = states[:, columns]
            change(projection)
            states[:, columns] = projection
            return states.reshape(output.shape)

        return module.register_forward_hook(change_columns)

    def patches(self, ids, source_ids, site, metric):
        """Return the metric after each patch, with the shape (blocks, heads)."""
        head_count = self.sites.head_count(site) if site in ("heads", *PROJECTIONS) else 1
        values = np.empty((len(self.blocks), head_count))
        for block, head in np.ndindex(values.shape):
            source_heads = self.state(source_ids, site, block)[POSITION].view(head_count, -1)

            def patch(states, head=head, source_heads=source_heads):
                states[POSITION].view(head_count, -1)[head] = source_heads[head]

            values[block, head] = metric(ids, (site, block, patch))
        return values


def deletion_error(plain, ids, metric):
    """Return how far zeroing the first block's attention and MLP is from deleting that block."""
    embeddings = plain.state(ids, "residual", 0)
    deleted = metric(ids, ("residual", 1, lambda states: states.copy_(embeddings)))
    zeroed = metric(ids, ("attention", 0, torch.Tensor.zero_), ("mlp", 0, torch.Tensor.zero_))
    return abs(zeroed - deleted)


def check_site(model, tokenizer, name, site):
    """Patch one site in every block, with layerclaims and with plain hooks. Return the Outcome."""
    if loader.is_causal(model.config):
        text, source, logit_position = "abcde", "axcye", -1
    else:
        text, source, logit_position = "ab<mask>de", "ax<mask>ye", MASK_POSITION
    table = pd.DataFrame({"text": [text], "source": [source], "one": ["p"], "other": ["q"]})
    options = {"source": "source", "answer": "one", "foil": "other", "glue": True, "bos": False}
    try:
        with contextlib.redirect_stderr(io.StringIO()) as progress:
            result = lc.patch((model, tokenizer), table, site=site, at=POSITION, **options)
    except lc.LayerclaimsError as refusal:
        return Outcome("refused", str(refusal))

    sites = Sites(Network.within(model, name), name)
    plain = PlainHooksAtFoundModules(model, sites)
    ids, source_ids, answers = tokenizer([text, source, "pq"], add_special_tokens=False).input_ids

    def logit_difference(ids, *edits):
        answer_logit, foil_logit = plain.logits(ids, *edits)[logit_position, answers]
        return float(answer_logit - foil_logit)

    expected = plain.patches(ids, source_ids, site, logit_difference)
    error = np.abs(result.by_row[0].reshape(expected.shape) - expected).max()
    if site == "mlp" and all(parts.adds_up for parts in sites.parts):
        error = max(error, deletion_error(plain, ids, logit_difference))
    if not error < 1e-3:  # An error of NaN is wrong too.
        return Outcome("wrong", f"{error:.0e}")
    if "prefix caching" in progress.getvalue():
        return Outcome("exact with prefix caching", f"{error:.0e}")
    return Outcome("exact without it", f"{error:.0e}")


def check_architecture(name):
    """Build a tiny model of an architecture. Return its name, and the Outcome of each site."""
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    try:
        config = architectures.small_config(name)
        model = architectures.with_large_weights(loader.language_model_class(config), config)
        model(torch.tensor([[5, 6, 7, 8, 9]]))
    except Exception as error:
        return name, dict.fromkeys(SITES, Outcome("not built", repr(error)))
    tokenizer = tiny_models.tokenizer()
    tokenizer.add_special_tokens({"mask_token": "<mask>"})
    outcomes = {}
    for site in SITES:
        try:
            outcomes[site] = check_site(model, tokenizer, name, site)
        except Exception as error:
            outcomes[site] = Outcome("crashed", repr(error))
    return name, outcomes


def language_model_architectures():
    """List every type of model that transformers can load as a causal or a masked model."""
    causal = set(modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
    masked = set(modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES)
    return sorted(causal | masked)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", help="model types, such as gpt2 (default: all)")
    names = parser.parse_args().names or language_model_architectures()

    counts = Counter()
    with multiprocessing.Pool() as pool:
        for name, outcomes in pool.imap_unordered(check_architecture, names):
            for site, outcome in outcomes.items():
                counts[site, outcome.kind] += 1
                first_line = outcome.detail.splitlines()[0]
                print(f"{name}, {site}: {outcome.kind}. {first_line:.200}", flush=True)
    print(pd.Series(counts).unstack(fill_value=0).to_string())
    if any(kind in ("wrong", "crashed") for _, kind in counts):
        sys.exit(1)


if __name__ == "__main__":
    main()
