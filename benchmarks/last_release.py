"""Compare this checkout with the last release: the numbers of its calls, and the speed of reading.

Usage: python benchmarks/last_release.py [numbers] [speed] [--model ID] [--commit COMMIT]

The release is unpacked from git, and each version runs in a process of its own. The calls are the
kinds that the release's manual shows. `LAYERCLAIMS_DATA` must hold `truth/`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import ROOT, timed
from name_prompts import prompts

RELEASE_COMMIT = "d4e780e"  # version 0.3.0
SPEED_ROUNDS = 3


def statements(count):
    path = Path(os.environ["LAYERCLAIMS_DATA"], "truth/cities.csv")
    return pd.read_csv(path).head(count).rename(columns={"statement": "text"})


def loaded(name):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model, AutoTokenizer.from_pretrained(name)


def numbers(name):
    """Return the result of each call, by its description."""
    import layerclaims as lc

    model, rows = loaded(name), prompts(12)
    rows["name"] = rows.foil.str.strip()
    rows["place"] = rows.text.str.extract(r"to the (\w+),")
    scoring = {"answer": "answer", "foil": "foil"}
    patching = scoring | {"source": "source"}
    vector = np.random.default_rng(0).normal(size=model[0].config.hidden_size)
    direction = scoring | {"direction": vector, "layer": 3, "draws": 0, "at": "last"}

    arrays = {}
    for pooling in ("mean", "last"):
        arrays[f"read, {pooling}"] = lc.read(model, statements(40), pooling=pooling)
    arrays["read, a target"] = lc.read(model, rows, target="place")
    for site in ("attention", "mlp", "heads"):
        arrays[f"read, {site}"] = lc.read(model, rows, pooling="last", site=site)
    for metric in ("logprob", "probability"):
        arrays[f"score, {metric}"] = lc.score(model, rows, metric=metric, **scoring).by_row
    arrays["score, accuracy"] = lc.score(model, rows, metric="accuracy", answer="answer").by_row
    arrays["score, loss"] = lc.score(model, rows, metric="loss").by_row
    arrays["lens"] = lc.lens(model, rows, **scoring).by_row
    arrays["attention"] = lc.attention(model, rows, at="last", to="name").by_row
    arrays["patch, each position"] = lc.patch(model, rows, at="each", **patching).by_row
    for site in ("attention", "mlp", "heads"):
        arrays[f"patch, {site}"] = lc.patch(model, rows, site=site, **patching).by_row
    arrays["patch, direct"] = lc.patch(model, rows, site="mlp", direct="only", **patching).by_row
    for using in ("zero", "mean", "resample"):
        result = lc.ablate(model, rows, site="mlp", using=using, **scoring)
        arrays[f"ablate, {using}"] = result.by_row
    result = lc.ablate(model, rows, site="heads", heads=["3.1", "5.2"], draws=0, **scoring)
    arrays["ablate, a set of heads"] = result.by_row
    arrays["ablate, a direction"] = lc.ablate(model, rows, **direction).by_row
    arrays["steer"] = lc.steer(model, rows, scale=2, **direction).by_row
    return {description: np.asarray(values) for description, values in arrays.items()}


def speed(name):
    """Return the seconds that `read` takes, with the model loaded."""
    import layerclaims as lc

    model, rows = loaded(name), statements(600)
    lc.read(model, ["Imports are not timed."])
    seconds = {}
    for pooling in ("last", "mean"):
        seconds[pooling], _ = timed(lambda p=pooling: np.asarray(lc.read(model, rows, pooling=p)))
    return seconds


def measured_in(source_folder, part, model):
    """Run one part with the layerclaims of this folder."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "measured.npz")
        command = [sys.executable, __file__, part, "--model", model, "--output", output]
        environment = os.environ | {"PYTHONPATH": str(source_folder), "LAYERCLAIMS_CACHE": folder}
        process = subprocess.run(command, env=environment, capture_output=True, text=True)
        if process.returncode:
            raise SystemExit(f"{part} failed in {source_folder}:\n{process.stderr[-3000:]}")
        return dict(np.load(output))


def compare_numbers(released_source, model):
    before = measured_in(released_source, "numbers", model)
    now = measured_in(ROOT / "src", "numbers", model)
    worst = 0
    for description, expected in before.items():
        difference = np.abs(now[description] - expected).max()
        if description.startswith("read"):  # States have no natural unit.
            difference /= np.abs(expected).max()
        print(f"{description}: the largest difference is {difference:.0e}")
        worst = max(worst, difference)
    assert worst < 1e-3


def compare_speed(released_source, model):
    before, now = [], []
    for _ in range(SPEED_ROUNDS):  # in turn, so that both meet the same load on the machine
        before.append(measured_in(released_source, "speed", model))
        now.append(measured_in(ROOT / "src", "speed", model))
    for pooling in before[0]:
        seconds_before = min(seconds[pooling] for seconds in before)
        seconds_now = min(seconds[pooling] for seconds in now)
        print(
            f"read, {pooling}: {seconds_now:.1f} s against {seconds_before:.1f} s, ratio "
            f"{seconds_before / seconds_now:.2f}"
        )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["numbers", "speed"])
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--commit", default=RELEASE_COMMIT)
    parser.add_argument("--output", help=argparse.SUPPRESS)  # This marks a child process.
    arguments = parser.parse_args()
    if arguments.output:
        measure = {"numbers": numbers, "speed": speed}[arguments.parts[0]]
        np.savez(arguments.output, **measure(arguments.model))
        return
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", arguments.commit, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        for part in arguments.parts:
            compare = {"numbers": compare_numbers, "speed": compare_speed}[part]
            compare(Path(folder, "src"), arguments.model)


main()
