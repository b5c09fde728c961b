"""The ways to run the claims.

Keep this module free of heavy imports, because `pytest --help` loads it to list the options.
"""

from enum import StrEnum


class Mode(StrEnum):
    """What a run does with its verdicts. Each mode but the first has an option, --claims-MODE."""

    PLAIN = "plain"  # Compare them with the record.
    GATE = "gate"  # Do that, and also insist on all the evidence, tests and locks.
    RAW = "raw"  # Ignore the record, and fail whatever is not supported.
    RECORD = "record"  # Write them into the record.
