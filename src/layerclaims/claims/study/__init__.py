"""Join a study's registration to the evidence that is present for each of its models.

- `design` is a study apart from its models: the registration, its code and its lock. `study` adds
  the models, and is what a user opens.
- `model` is one model of a study. It takes its evidence from the best of its `providers`: a
  fixture, or else another author's archived files, whose results `archives` knows how to read.
- `identity` decides whether a fixture still fits the registration and the model's weights.
- `kind` is the interface to a method, such as probing or retrieval. A study's kind says which texts
  a model reads, and which arrays its fixture keeps.
- `seen` remembers what evidence a locked study has had, for its amendments to record.
- `rehearsals` remembers what happened when the study's claims were judged on simulated models.
"""

from layerclaims.claims.study.design import StudyDesign
from layerclaims.claims.study.kind import ImportedRankings, Kind, StimuliDescription
from layerclaims.claims.study.model import Model
from layerclaims.claims.study.study import Study

__all__ = ["ImportedRankings", "Kind", "Model", "StimuliDescription", "Study", "StudyDesign"]
