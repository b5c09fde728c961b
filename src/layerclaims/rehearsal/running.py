"""A whole rehearsal: placebos first, and then the effects that each claim calls for."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from layerclaims._progress import Reporter
from layerclaims.errors import LayerclaimsError
from layerclaims.registration.claims import ClaimSpec
from layerclaims.registration.levels import Level
from layerclaims.registration.lock import Rehearsed
from layerclaims.rehearsal import rounds, worlds
from layerclaims.rehearsal.reading import Sort, Verdicts
from layerclaims.rehearsal.rounds import Key, Trials
from layerclaims.rehearsal.worlds import World
from layerclaims.study import Study
from layerclaims.verdicts.quorum import Verdict
from layerclaims.verdicts.results import grouped

COUNT = 40
_EFFECTS, _REGRESSIONS = np.geomspace(0.03, 4, 12), np.geomspace(0.01, 1, 10)
_BEYOND = 1.3  # how much further than its turn on the ladder a claim's own sizes reach


def _excuse(spec: ClaimSpec) -> str | None:
    if spec.calibrates:
        return "It is a simulation, which reads no model."
    return None if Level.EXTRACTION in spec.evidence else "It is about an author's archive alone."


def _shapes(study: Study, width: int | None, reporter: Reporter) -> dict[str, tuple[int, int]]:
    known = {model.id: worlds.shape(model) for model in study.selected}
    widths = getattr(study.registration.stimuli, "widths", None) or [0]
    usual, found = (worlds.USUAL[0], max(worlds.USUAL[1], *widths)), {}
    for name, own in known.items():
        blocks, own_width = own or usual
        found[name] = study.model(name).spec.blocks or blocks, width or own_width
    for model in study.selected:
        if not known[model.id] and not (width and model.spec.blocks):
            blocks, own_width = found[model.id]
            reporter.say(f"a placebo for {model.label} has {blocks} blocks of width {own_width}")
    return found


class _Rehearsal:
    def __init__(self, play: rounds.Play, reporter: Reporter, seed: int) -> None:
        self._play, self._reporter, self._seed, self._stages = (
            play,
            reporter,
            seed,
            itertools.count(),
        )
        self.verdicts: dict[Key, Verdicts] = {}

    def play(
        self, what: str, claims: Sequence[str], sizes: Sequence[float], *, gate: bool = False
    ) -> Trials:
        """A round for each size of effect; or for a `gate`, of regression."""
        stage, reporter = (
            next(self._stages),
            Reporter(f"{self._reporter.name}, {what}", self._reporter.console),
        )
        if not claims:
            return {}
        each = [
            World((self._seed, stage, n), 1 - s if gate else s, int(gate))
            for n, s in enumerate(sizes)
        ]
        with reporter.counting(len(each)) as advance:
            return self._play(claims, each, advance)

    def add(
        self,
        field: str,
        wanted: Callable[[Verdicts], object],
        what: str,
        sizes: Sequence[float],
        *,
        gate: bool,
    ) -> None:
        """Fill a field of the verdicts that want it, which are gates or are not."""
        keys = [
            k
            for k, v in self.verdicts.items()
            if v.can_run and (v.sort is Sort.GATE) == gate and wanted(v)
        ]
        trials = self.play(what, [*dict.fromkeys(key[0] for key in keys)], sizes, gate=gate)
        for key in keys:
            setattr(self.verdicts[key], field, trials[key])

    def find_power(self, count: int, *, gate: bool) -> None:
        what, sizes = ("regressions", _REGRESSIONS) if gate else ("planted effects", _EFFECTS)
        self.add(
            "ladder",
            lambda v: v.chance is not None and not v.is_too_easy,
            what,
            sizes.tolist(),
            gate=gate,
        )
        turns = [v.turn for v in self.verdicts.values() if v.turn and (v.sort is Sort.GATE) == gate]
        low, high = (
            min(np.ravel(turns), default=1) / _BEYOND,
            max(np.ravel(turns), default=1) * _BEYOND,
        )
        near = np.geomspace(low, min(high, sizes[-1]), -(-2 * count // 3)).tolist()
        self.add("near", lambda v: v.turn, f"more {what}", near, gate=gate)


def _worst(own: dict[Key, Verdicts]) -> Rehearsed:
    """Of a claim's verdicts, the one that most needs saying."""

    def concern(key: Key) -> tuple[bool, bool, float]:
        each = own[key]
        supported = sum(t.verdict is Verdict.SUPPORTED for t in each.steady or each.placebos)
        rate = supported if each.sort is Sort.EFFECT else -supported
        return each.is_too_easy, each.can_run, rate

    _, cohort, part = key = max(own, key=concern)
    several = (len({k[place] for k in own}) > 1 for place in (1, 2))
    named = [name for name, is_named in zip((cohort, part), several, strict=True) if is_named]
    return own[key].rehearsed(f", for {', '.join(named)}" if named else "")


def rehearse(
    study: Study,
    reporter: Reporter,
    count: int = COUNT,
    seed: int | None = None,
    width: int | None = None,
) -> dict[str, Rehearsed]:
    """By claim. It plays `count` placebos, and about as many rounds for each sort's power."""
    claims = study.registration.claims
    study.kind.data_digests()
    if not study.test_files():
        raise LayerclaimsError(
            f"{study.path}: no file tests its claims. Write one in tests/claims."
        )
    found = {
        n: Rehearsed(words=f"cannot be rehearsed. {_excuse(s)}")
        for n, s in claims.items()
        if _excuse(s)
    }
    with rounds.players(study, _shapes(study, width, reporter)) as play:
        run = _Rehearsal(play, reporter, study.registration.analysis.seed if seed is None else seed)
        placebos = run.play("placebos", [name for name in claims if name not in found], [0] * count)
        siblings = Counter(key[0] for key in placebos)
        run.verdicts = {
            k: Verdicts(claims[k[0]], siblings[k[0]], own) for k, own in placebos.items()
        }
        strong = [_EFFECTS[-1]] * -(-count // 4)
        run.add(
            "steady",
            lambda v: (
                v.sort is Sort.NO_EFFECT or v.is_too_easy or all(t.obstacle for t in v.placebos)
            ),
            "strong effects",
            strong,
            gate=False,
        )
        run.add("steady", lambda v: True, "equal candidates", [0] * -(-count // 2), gate=True)
        for gate in (False, True):
            run.find_power(count, gate=gate)
    for name, keys in grouped(run.verdicts, lambda key: key[0]).items():
        found[name] = _worst({key: run.verdicts[key] for key in keys})
    return {name: found[name] for name in claims if name in found}
