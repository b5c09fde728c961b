"""Choose each model's layer and scale on the exploration prompts, and write its vector.

Run it from the project's root. It never reads prompts.jsonl, on which the claims are judged.

The rule is to take the layer and the scale that raise the negativity most, among those that raise
the unedited model's loss by less than one nat for each token.
"""

from pathlib import Path

from sentiment import negativity

import layerclaims as lc

FOLDER = Path(__file__).parent
MODELS = {
    "small": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "large": "HuggingFaceTB/SmolLM2-360M-Instruct",
}
LAYERS = ("33%", "50%", "67%")
SCALES = (0.5, 1, 2)
MOST_LOSS = 1


def adding(vector):
    return lc.Edit(vector.site, vector.layer, lambda states: states + vector, at="reply")


for name, model_id in MODELS.items():
    model = lc.load(model_id)
    conditions, choices = {}, {}
    for layer in LAYERS:
        vector = lc.steering_vector(
            model,
            FOLDER / "contrasts.jsonl",
            text="messages",
            positive="gloomy",
            negative="cheerful",
            layer=layer,
        )
        for scale in SCALES:
            condition = f"layer {vector.layer}, scale {scale}"
            conditions[condition] = adding(scale * vector)
            choices[condition] = vector
    result = lc.generate(
        model,
        FOLDER / "exploration.jsonl",
        conditions,
        text="messages",
        max_new_tokens=24,
        score=negativity,
        costs=True,
    )
    table = result.to_frame()
    chosen = table.effect[table.loss_change < MOST_LOSS].idxmax()
    print(f"{model_id}\n{result}\nChosen: {chosen}\n")
    choices[chosen].to_json(FOLDER / f"{name}.json")
