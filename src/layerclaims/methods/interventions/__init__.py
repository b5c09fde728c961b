"""Scoring, the logit lens, attention, patching, ablation and steering."""
