"""Every site of every language model of the installed transformers, against plain hooks.

Usage: python benchmarks/every_site.py [NAME ...]

The hooks go on the modules that layerclaims found. That those are the right ones is checked apart:
with the attention and the MLP of a block set to zero, it must be as if the block were deleted.
"""

import contextlib
import io
import multiprocessing
import os
import resource
import sys
import warnings
from collections import Counter

from common import ROOT

os.environ |= {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
sys.path.append(str(ROOT / "tests"))

import architectures
import numpy as np
import pandas as pd
import tiny_models
import torch
from plain_hooks import Plain
from transformers.models.auto import modeling_auto as auto

import layerclaims as lc
from layerclaims.methods.interventions import experiments
from layerclaims.models.network import Network
from layerclaims.models.sites import Sites

SITES = ("residual", "attention", "mlp", "heads")


def oracle(model, name):
    sites = Sites(Network.within(model, name), name)
    plain = Plain(model, (sites.blocks, "", "", ""))
    plain.found = {
        (site, block): module
        for block, own in enumerate(sites.parts)
        for site, chain in (
            ("attention", own.attention[-1:]),
            ("heads", own.attention[:1]),
            ("mlp", own.mlp[-1:]),
        )
        for module in chain
    }
    return plain, all(each.adds_up for each in sites.parts)


def outcome(model, tokenizer, name, site, *, causal):
    text, source = ("abcde", "axcye") if causal else ("ab<mask>de", "ax<mask>ye")
    table = pd.DataFrame({"text": [text], "source": [source], "one": ["p"], "other": ["q"]})
    options = {"source": "source", "answer": "one", "foil": "other", "glue": True, "bos": False}
    try:
        with contextlib.redirect_stderr(said := io.StringIO()):
            found = lc.patch((model, tokenizer), table, site=site, at="each", **options).by_row[0]
    except lc.LayerclaimsError as refusal:
        return "refused", str(refusal)
    (plain, adds_up), zero = oracle(model, name), torch.Tensor.zero_
    text, source, pair = (
        tokenizer.encode(each, add_special_tokens=False) for each in (text, source, "pq")
    )

    def metric(ids, *edits):
        return np.subtract(*plain.logits(ids, *edits)[-1 if causal else 2, pair].tolist())

    expected = plain.patches(text, source, site, [3], metric)
    error = np.abs(found[:, [3]].reshape(expected.shape) - expected).max()
    if site == "mlp" and adds_up:
        before = plain.state(text, "residual", 0)
        deleted = metric(text, ("residual", 1, lambda x: x.copy_(before)))
        error = max(error, abs(metric(text, ("attention", 0, zero), ("mlp", 0, zero)) - deleted))
    way = "by the short cut" if "short cut" in said.getvalue() else "by whole texts"
    return f"exact {way}" if error < 1e-3 else "wrong", f"{error:.0e}"


def compare(name):
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_AS, (12 * 2**30,) * 2)
    try:
        config = architectures.small_config(name)
        model = architectures.with_large_weights(experiments.head_class(config, name), config)
        model(torch.tensor([[5, 6, 7, 8, 9]]))
    except Exception as error:
        return name, dict.fromkeys(SITES, ("not built", repr(error)))
    tokenizer, found = tiny_models.tokenizer(), {}
    tokenizer.add_special_tokens({"mask_token": "<mask>"})
    for site in SITES:
        try:
            found[site] = outcome(
                model, tokenizer, name, site, causal=experiments.is_causal(config)
            )
        except Exception as error:
            found[site] = "crashed", repr(error)
    return name, found


if __name__ == "__main__":
    every = {*auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, *auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES}
    tally = Counter()
    with multiprocessing.Pool() as pool:
        for name, found in pool.imap_unordered(compare, sys.argv[1:] or sorted(every)):
            tally.update((site, word) for site, (word, _) in found.items())
            for site, (word, cause) in found.items():
                print(f"{name}, {site}: {word}. {cause.splitlines()[0]:.200}", flush=True)
    print(pd.Series(tally).unstack(fill_value=0).to_string())
    sys.exit(any(word in ("wrong", "crashed") for _, word in tally))
