"""A study and its models: a registration joined to the evidence that is present."""

from layerclaims.study.model import Model
from layerclaims.study.study import Design, Study

__all__ = ["Design", "Model", "Study"]
