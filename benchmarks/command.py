"""The whole `extract` command on the magnitude study, against a script with a plain loop."""

import subprocess
import sys

from common import LAYERCLAIMS, empty_cache, run

NAME = "HuggingFaceTB/SmolLM2-360M"
LOOP = f"""
import json, numpy, torch
from transformers import AutoModel, AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained("{NAME}")
model = AutoModel.from_pretrained("{NAME}", dtype=torch.float32)
states = []
with torch.no_grad():
    for line in open("stimuli.jsonl"):
        ids = tokenizer(tokenizer.bos_token + json.loads(line)["text"], return_tensors="pt")
        states.append(torch.stack(model(**ids, output_hidden_states=True).hidden_states)[:, 0, -1])
numpy.save("states.npy", torch.stack(states))
"""

with empty_cache() as folder:
    run([*LAYERCLAIMS, "init", ".", "--from", "scalar-variability"], cwd=folder)
    listing = subprocess.run(
        [*LAYERCLAIMS, "stimuli", "scalar-variability"], cwd=folder, capture_output=True, check=True
    )
    (folder / "stimuli.jsonl").write_bytes(listing.stdout)
    floor = run(
        [sys.executable, "-c", LOOP.partition("states = []")[0] + "import os; os._exit(0)"],
        cwd=folder,
    )[0]
    ours = run([*LAYERCLAIMS, "extract", "scalar-variability", "--model", NAME], cwd=folder)[0]
    loop = run([sys.executable, "-c", LOOP], cwd=folder)[0]
print(f"ours {ours:.1f} s, the loop's script {loop:.1f} s, ratio {loop / ours:.1f}")
print(f"importing and loading alone take {floor:.1f} s, so no ratio can pass {loop / floor:.1f}")
