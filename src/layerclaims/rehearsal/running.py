"""Rehearse a study from start to finish. `layerclaims rehearse` calls this module."""

import dataclasses

from layerclaims._progress import Reporter
from layerclaims.claims.registration.claims import ClaimSpec
from layerclaims.claims.registration.levels import Level
from layerclaims.claims.registration.lock import RehearsalOutcome
from layerclaims.claims.study import Study
from layerclaims.claims.verdicts.results import grouped
from layerclaims.errors import LayerclaimsError
from layerclaims.rehearsal import rounds, summary
from layerclaims.rehearsal.simulated_evidence import SimulatedShape, SimulatedShapes, known_shape
from layerclaims.rehearsal.stages import RehearsalStages

DEFAULT_PLACEBO_COUNT = 40


def _why_not_rehearsed(spec: ClaimSpec) -> str | None:
    """Say why simulated evidence has no bearing on a claim, or return None if it has."""
    if spec.calibrates:
        return "It is a simulation, which reads no model."
    if Level.EXTRACTION not in spec.evidence:
        return "It is about an author's archive alone."
    return None


def _choose_shapes(study: Study, width: int | None, reporter: Reporter) -> SimulatedShapes:
    """Choose the size of each model's placebo, and say where that size is a guess."""
    registered_widths = getattr(study.registration.stimuli, "widths", None) or [0]
    guess = SimulatedShape(width=max(SimulatedShape.width, *registered_widths))
    shapes = {}
    for model in study.selected:
        known = known_shape(model)
        shape = known or guess
        shape = dataclasses.replace(
            shape, blocks=model.spec.blocks or shape.blocks, width=width or shape.width
        )
        if not known and not (width and model.spec.blocks):
            reporter.say(
                f"a placebo for {model.label} has {shape.blocks} blocks of width {shape.width}"
            )
        shapes[model.id] = shape
    return shapes


def rehearse(
    study: Study,
    reporter: Reporter,
    count: int = DEFAULT_PLACEBO_COUNT,
    seed: int | None = None,
    width: int | None = None,
) -> dict[str, RehearsalOutcome]:
    """Rehearse a study, and return the outcome of each claim by the claim's id.

    Nothing is written. `count` is the number of placebos, and about as many further rounds find the
    power. `seed` defaults to the registration's, and `width` to each model's own.

    A test that raises an error of its own ends the rehearsal with a LayerclaimsError, which names
    the file and the line.
    """
    claims = study.registration.claims
    study.kind.data_digests()  # so that bad data is refused before any worker starts
    if not study.test_files():
        raise LayerclaimsError(
            f"{study.path}: no file tests its claims. Write one in tests/claims."
        )
    outcomes = {}
    for name, spec in claims.items():
        reason = _why_not_rehearsed(spec)
        if reason:
            outcomes[name] = RehearsalOutcome(words=f"cannot be rehearsed. {reason}")
    if seed is None:
        seed = study.registration.analysis.seed
    shapes = _choose_shapes(study, width, reporter)
    with rounds.worker_pool(study) as play:
        stages = RehearsalStages(study, play, shapes, reporter, seed)
        stages.check_tests([name for name in claims if name not in outcomes])
        stages.play_placebos(count)
        stages.plant_ladders()
        stages.plant_in_one_cell()
        stages.plant_regressions(count)
        stages.plant_near_turning_points(count)
        stages.plant_near_bounds(count)
    for name, keys in grouped(stages.histories, lambda key: key.claim).items():
        outcomes[name] = summary.summarise_claim({key: stages.histories[key] for key in keys})
    return {name: outcomes[name] for name in claims if name in outcomes}
