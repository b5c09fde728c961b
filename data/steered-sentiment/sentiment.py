"""The score of the study steered-sentiment. Its labels are a model's, and not a person's."""

import functools

from transformers import pipeline

CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
REVISION = "714eb0fa89d2f80546fda750413ed43d93601a13"


@functools.cache
def classifier():
    return pipeline("text-classification", CLASSIFIER, revision=REVISION, top_k=None)


def negativity(replies):
    """Return the classifier's probability that each reply is negative."""
    probabilities = []
    for labels in classifier()(replies, batch_size=32, truncation=True):
        by_label = {label["label"]: label["score"] for label in labels}
        probabilities.append(by_label["NEGATIVE"])
    return probabilities
