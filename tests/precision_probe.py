"""Report how a call to layerclaims treats torch's flags for the precision of float32.

models/test_settings.py runs this as a script. Its input is a JSON object of programs, each a list
of statements that set some flags. Every program runs in a fork of this process, so that it starts
from torch's initial flags. The output is a JSON object with a report for each program.
"""

import gc
import importlib
import json
import multiprocessing
import os
import sys
import tempfile

import numpy as np
import pandas as pd
import tiny_models
import torch

import layerclaims as lc

TABLE = pd.DataFrame({"text": ["a cat", "a dog"], "source": ["a rat", "a hog"]})


def operation_precisions():
    """List the precision that applies to each kind of operation on each backend."""
    precisions = []
    for backend in ("cuda", "mkldnn"):
        for operation in ("matmul", "conv", "rnn"):
            precisions.append(torch._C._get_fp32_precision_getter(backend, operation))
    return precisions


def read_flags():
    """Read all the new flags and the old ones. An old one raises if the new ones contradict it."""
    values = operation_precisions()
    for backend in ("generic", "cuda", "mkldnn"):
        values.append(torch._C._get_fp32_precision_getter(backend, "all"))
    for read_old_flag in (
        torch.get_float32_matmul_precision,
        torch._C._get_cublas_allow_tf32,
        torch._C._get_cudnn_allow_tf32,
    ):
        try:
            values.append(read_old_flag())
        except RuntimeError:
            values.append("raises")
    return values


def read_flags_and_inheritance():
    """Read the flags, and again after changes to the root, which show the flags that inherit."""
    readings = [read_flags()]
    for precision in ("ieee", "tf32", "none"):
        torch.backends.fp32_precision = precision
        readings.append(read_flags())
    return readings


def report_without_call(statements):
    exec("\n".join(statements))
    return {"flags_without_call": read_flags_and_inheritance()}


def report_with_call(statements):
    model = tiny_models.with_head("llama")
    loaded = model, tiny_models.tokenizer()
    precisions = set()
    model.model.layers[0].register_forward_hook(
        lambda *_: precisions.update(operation_precisions())
    )
    exec("\n".join(statements))
    states = np.asarray(lc.read(loaded, TABLE, text="text"))
    effects = lc.patch(loaded, TABLE, source="source", site="mlp").by_row
    return {
        "numbers": [states.tolist(), effects.tolist()],
        "precisions_during_call": sorted(precisions),
        "flags_after_call": read_flags_and_inheritance(),
    }


def in_a_fork(function, statements):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(function, (statements,))


def main():
    # Import all that the calls need before forking, so that each fork is quick.
    importlib.import_module("layerclaims.models.job")
    importlib.import_module(lc.patch.__module__)
    tiny_models.with_head("llama")
    gc.freeze()

    reports = {}
    with tempfile.TemporaryDirectory() as cache:
        os.environ["LAYERCLAIMS_CACHE"] = cache
        for name, statements in json.load(sys.stdin).items():
            reports[name] = in_a_fork(report_without_call, statements)
            reports[name].update(in_a_fork(report_with_call, statements))
    json.dump(reports, sys.stdout)


if __name__ == "__main__":
    main()
