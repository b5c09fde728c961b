"""The stimuli and the statistic of a study that would compute a notebook's result again."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from layerclaims._words import gist, listing
from layerclaims.datasets import cells, columns, frames
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.geometry.geometry import GeometryResult
from layerclaims.methods.probing.design import Design, Settings, Words
from layerclaims.methods.probing.labels import Labels
from layerclaims.methods.probing.probes import Given, ProbeResult
from layerclaims.methods.reading.reading import Reading
from layerclaims.methods.reading.states import HiddenStates, plain
from layerclaims.stats.arrays import floats
from layerclaims.stats.units import Units

Columns = dict[str, Sequence[Any]]
OWN, OTHER = "rows", "transfer"  # the names of the sets
_TAKEN = {"", "text", "start", "end", "target", "group", "fold", "heldout"}
_METRICS = {"auc": "AUC", "accuracy": "accuracy", "f1": "F1", "r2": "R²"}


@dataclass(frozen=True)
class Set:
    states: HiddenStates
    columns: Columns
    keys: dict[str, Any]  # of its table in the registration

    @classmethod
    def of(cls, states: HiddenStates, **more: Sequence[Any]) -> Self:
        units, keys = states.units, dict[str, Any](text="text")
        found: Columns = {"text": units.texts}
        if units.spans:
            found["start"], found["end"] = zip(*filter(None, units.spans), strict=True)
            keys["span"] = ["start", "end"]
            if states.source and states.source.spill:
                keys["spill"] = True
            else:
                found["target"], keys["target"] = units.words or [], "target"
        if units.groups:
            found["group"], keys["group"] = units.groups, "group"
        return cls(states, found | more, keys)


def _survive_a_file(names: list[str]) -> bool:
    own = [("", name) for name in names]
    try:
        return cells.typed(own, None) == cells.names(own, "", "keep", ()) == names
    except LayerclaimsError:
        return False


def _label_columns(given: Given, design: Design, classes: Sequence[Any]) -> Columns:
    """`classes` are those of all the study's sets."""
    labels, names = design.labels, list(design.labels.names)
    if len({*map(columns.plain, names)} - _TAKEN) < len(names):
        names = [f"label {place + 1}" for place in range(len(names))]
    if not labels.classes:
        values = floats(plain(given.columns["labels"])).reshape(len(given.states), -1)
        return dict(zip(names, values.T.tolist(), strict=True))
    if isinstance(classes[0], str) and not _survive_a_file(list(classes)):
        classes = [f"class {place:03}: {name!a}" for place, name in enumerate(classes)]
    return {names[0]: [classes[number] for number in labels.values[np.argsort(design.order)]]}


def _classes_key(labels: Labels) -> dict[str, bool]:
    """A file's column may not say what a DataFrame's dtype did."""
    if not labels.classes:
        return {"classes": False}
    if isinstance(labels.classes[0], str) or labels.are_declared_classes or not labels.has_r2:
        return {"classes": True}
    return {}


def _unread(states: HiddenStates, rows: Any) -> HiddenStates:
    """New rows, laid out as those that were read. They have no vectors yet."""
    if not states.source:
        raise LayerclaimsError(
            "The states are a bare array, so nothing says how to read new rows. Make them with "
            "`read`, or drop `rows` to register the result as post hoc."
        )
    own, table = frames.read(rows, states.source.layout)
    source = replace(
        states.source, spill=own.layout.spill, texts=own.texts, firsts=np.arange(len(own))
    )
    return replace(states, units=own.units, rows=table, source=source)


def _refuse_seen(new: HiddenStates, *explored: HiddenStates) -> None:
    seen = {gist(text) for each in explored for text in each.source.texts}
    if repeats := [text for text in new.units.texts if gist(text) in seen]:
        raise LayerclaimsError(
            f"{len(repeats):,} of the new rows have a text that you have already read, such as "
            f"{repeats[0]!r:.80}, so a claim about them is not made in advance. Leave them out."
        )


def _again(given: Given, rows: Any, *explored: HiddenStates) -> Given:
    """The same call, on the columns of new rows that have the same names."""
    new, named = _unread(given.states, rows), {}
    _refuse_seen(new, given.states, *explored)
    if given.states.source.layout.every_token and "labels" in given.columns:
        raise LayerclaimsError("A probe of every token cannot be read again. Drop `rows`.")
    for key, each in given.columns.items():
        named[key] = each if isinstance(each, int | np.integer) else given.name(key)
        if named[key] is None:
            raise LayerclaimsError(
                f"The new rows need the {key} too, and that was not a named column. Give it as a "
                "column of the table, and compute the result again."
            )
    found = Given.of(new, **named)
    return replace(given, states=found.states, columns=found.columns)


@dataclass(frozen=True)
class Draft:
    sets: dict[str, Set]
    probes: dict[str, Any]
    seed: int
    quantity: str
    statistic: str  # Python, for an Estimate by layer
    best: str | None = None  # likewise, for the best layer's
    experiments: dict[str, Any] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # theirs, by path
    run_as: Reading | None = None  # how their model was run
    units: Units = field(kw_only=True)  # of the rows that it is judged on
    draws: int | None = field(default=None, kw_only=True)  # among which its p-value is a rank
    tails: int = field(default=1, kw_only=True)  # two, if that rank is two-sided

    @property
    def reading(self) -> Reading | None:
        """How the model was read, if `extract` can do that again for all the sets."""
        if self.run_as:
            return self.run_as
        first, *rest = (each.states.source for each in self.sets.values())
        by_token = (
            each.states.source.layout.every_token and not each.keys.get("every_token")
            for each in self.sets.values()
        )
        is_repeatable = first and first.model and all(each == first for each in rest)
        return first if is_repeatable and not any(by_token) else None


def _trained(given: Given, design: Design, classes: Sequence[Any]) -> tuple[Set, dict[str, Any]]:
    more = _label_columns(given, design, classes)
    probe: dict[str, Any] = {"set": OWN, "label": list(more) if len(more) > 1 else next(iter(more))}
    settings = design.settings
    probe |= {"method": settings.method, **_classes_key(design.labels)}
    probe |= {"penalty": float(settings.penalty)} if settings.penalty else {}
    if given.same_words is not None:
        probe["same_words"] = given.same_words
    elif design.words is Words.KEPT_APART and design.units.groups:
        probe["same_words"] = False  # The file may list minimal pairs as if they were groups.
    if isinstance(design.parts, int):
        probe["folds"] = design.parts
    elif design.is_crossed:
        more["fold"], probe["folds"] = design.parts[np.argsort(design.order)].tolist(), "fold"
    else:
        more["held_out"] = design.parts[np.argsort(design.order)].astype(bool).tolist()
        probe["split"] = "held_out"
    return Set.of(given.states, **more), probe | {"permutations": int(settings.permutations)}


def of_probe(result: ProbeResult, name: str, metric: str, rows: Any) -> Draft:
    if not (given := result.given):
        raise LayerclaimsError("This result is a study's already. Add the claim to that study.")
    settings: Settings = result.design.settings
    trained = given.trained.given if given.trained else None
    design = result.design
    if rows is not None:
        given = _again(given, rows, *([trained.states] if trained else []))
        design = given.design(settings)
    classes, what = design.labels.classes, listing(design.labels.names)
    quantity = f"the held-out {_METRICS[metric]} of a {settings.method} probe of {what}"
    call = f'(model, "{name}", "{metric}"'
    if trained and given.trained:
        own, probe = _trained(trained, given.trained.design, classes)
        sets = {OWN: own, OTHER: Set.of(given.states, **_label_columns(given, design, classes))}
        probe |= {"transfer": [OTHER], "same_groups": given.same_groups}
        quantity += ", transferred to other rows"
        statistic, best = (
            f'texts.probe{call}, on="{OTHER}")',
            f'texts.probe(model, "{name}", on="{OTHER}").best_layer("{metric}")',
        )
    else:
        own, probe = _trained(given, design, classes)
        sets, statistic, best = {OWN: own}, f"texts.probe{call})", f"texts.best_layer{call})"
    for each in sets.values() if classes and isinstance(classes[0], str) else ():
        each.keys.update(case="keep", missing=[])  # the classes are just as the notebook had them
    seed, units, draws = int(settings.seed), design.units, int(settings.permutations)
    return Draft(sets, {name: probe}, seed, quantity, statistic, best, units=units, draws=draws)


def of_geometry(result: GeometryResult, metric: str, rows: Any) -> Draft:
    if result.sample.path != result.states.units.sample((), 0, 0).path:
        raise LayerclaimsError("This result is a study's already. Add the claim to that study.")
    states = result.states
    if rows is not None:
        group = {} if result.group is None else {"group": result.group}
        states = _again(Given.of(states, **group), rows).states
    own, source = Set.of(states), states.source
    if source and source.model and source.layout.every_token and states.units.texts is source.texts:
        groups = states.units.groups and states.units.names
        by_text = replace(states.units, groups=groups).take(source.firsts)
        own = Set.of(replace(states, units=by_text))
        own.keys["every_token"] = True
    if metric in ("participation_ratio", "intrinsic_dimension"):
        own.keys["dimension"] = True
    quantity, statistic = f"the {metric.replace('_', ' ')}", f"texts.geometry(model).{metric}"
    return Draft({OWN: own}, {}, int(result.sample.seed), quantity, statistic, units=states.units)
