"""Estimators: arrays in, small named results out.

Observations lie along the last axis unless a docstring says otherwise, and the other axes
broadcast. Work is in float64. A statistic that is undefined is NaN, and has no verdict.
"""
