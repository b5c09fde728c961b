"""A study and its models: a registration joined to the evidence that is present."""

from layerclaims.study.design import Design
from layerclaims.study.kind import Description, Kind, Results
from layerclaims.study.model import Model
from layerclaims.study.study import Study

__all__ = ["Description", "Design", "Kind", "Model", "Results", "Study"]
