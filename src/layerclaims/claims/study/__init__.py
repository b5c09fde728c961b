"""A study and its models: a registration joined to the evidence that is present."""

from layerclaims.claims.study.design import Design
from layerclaims.claims.study.kind import Description, Kind, Results
from layerclaims.claims.study.model import Model
from layerclaims.claims.study.study import Study

__all__ = ["Description", "Design", "Kind", "Model", "Results", "Study"]
