"""The ways to run the claims. This imports nothing, since `pytest --help` lists them."""

from enum import StrEnum


class Mode(StrEnum):
    PLAIN = "plain"
    GATE = "gate"
    RAW = "raw"
    RECORD = "record"
