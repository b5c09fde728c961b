"""A study and its models: a registration joined to the evidence that is present.

- `design` is a study apart from its models: the registration, its code and its lock. `study` adds
  the models, and is what a user opens.
- `model` is one model of a study. It takes its evidence from the best of its `providers`: a
  fixture, or else another author's archived files, whose results `archives` knows how to read.
- `identity` decides whether a fixture still fits the registration and the model's weights.
- `kind` is the interface through which all of these reach a method.
- `seen` and `rehearsals` remember what evidence a study has had, and what its rehearsals found.
"""

from layerclaims.claims.study.design import StudyDesign
from layerclaims.claims.study.kind import ImportedRankings, Kind, StimuliDescription
from layerclaims.claims.study.model import Model
from layerclaims.claims.study.study import Study

__all__ = ["ImportedRankings", "Kind", "Model", "StimuliDescription", "Study", "StudyDesign"]
