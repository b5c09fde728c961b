"""Time the whole `extract` command on the magnitude study, against a script with a plain loop."""

import subprocess
import sys

from common import LAYERCLAIMS, empty_cache, run

STUDY = "scalar-variability"
MODEL = "HuggingFaceTB/SmolLM2-360M"
LOAD = f"""
import json, os, numpy, torch
from transformers import AutoModel, AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained("{MODEL}")
model = AutoModel.from_pretrained("{MODEL}", dtype=torch.float32)
"""
LOOP = """
states = []
with torch.no_grad():
    for line in open("stimuli.jsonl"):
        ids = tokenizer(tokenizer.bos_token + json.loads(line)["text"], return_tensors="pt")
        states.append(torch.stack(model(**ids, output_hidden_states=True).hidden_states)[:, 0, -1])
numpy.save("states.npy", torch.stack(states))
"""

with empty_cache() as folder:
    run([*LAYERCLAIMS, "init", ".", "--from", STUDY], cwd=folder)
    stimuli = subprocess.check_output([*LAYERCLAIMS, "stimuli", STUDY], cwd=folder)
    (folder / "stimuli.jsonl").write_bytes(stimuli)
    run([sys.executable, "-c", LOAD], cwd=folder)  # This puts the weights in the system's cache.
    loading = run([sys.executable, "-c", LOAD + "os._exit(0)"], cwd=folder).seconds
    ours = run([*LAYERCLAIMS, "extract", STUDY, "--model", MODEL], cwd=folder).seconds
    loop = run([sys.executable, "-c", LOAD + LOOP], cwd=folder).seconds
print(f"layerclaims takes {ours:.1f} s, and is {loop / ours:.1f} times as fast as the script.")
print(f"The script takes {loop:.1f} s, of which {loading:.1f} s are for importing and loading.")
