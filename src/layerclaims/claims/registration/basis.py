"""Find what decides a claim's verdict, and whether that differs between two versions of a study.

A claim's basis is its own rule, the tables of the registration that its test reads, their data,
the settings that all claims share, how its models are read, and the code that it reaches. Every
key counts unless it is listed here as *idle*, which means that it cannot move a verdict.

A claim whose basis changed after its evidence existed is post hoc, as
`verdicts/preregistration_status.py` works out. So editing a new key of `ClaimSpec` makes its claim
post hoc, unless the key is added to `_IDLE_IN_A_CLAIM`. An edit to an idle key still needs an
amendment, unless `lock.py` also lists the key as being only for the reader.

A *table* here is a table of the TOML file, and not a data file. A *window* is a named choice of
layers. Each `Version` holds its registration as plain dictionaries, in `values`.
"""

import fnmatch
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from layerclaims._files import differences
from layerclaims.claims.registration.lock import Change
from layerclaims.claims.registration.versions import Version

# These keys of a claim word it, file it under another claim, or say what the gate makes of its
# verdict. `preregistration_status.py` has rules of its own for three of them: it notices when
# `must_hold` is removed, and it compares `cohorts` and `models` through `cohorts_of`.
_IDLE_IN_A_CLAIM = frozenset(
    {"statement", "source", "quantity", "note", "reported", "status", "headline"}
    | {"optional", "tolerance", "portable", "must_hold", "variant_of", "control_for", "calibrates"}
    | {"cohorts", "models"}
)
# These say what a model is called, how deep it is, and where its weights lie. The weights
# themselves are compared by their commit or digest.
_IDLE_IN_A_MODEL = frozenset({"label", "blocks", "load", "revision"})
# These say which models a table runs on, and what else a fixture keeps of it.
_IDLE_IN_A_TABLE = frozenset({"models", "vectors", "dimension", "dimensions"})
# Adding to one of these fields offers a further statistic, and leaves the others as they were.
_FIELDS_THAT_MAY_GROW = (
    "stimuli.probes.*.transfer",
    "stimuli.probes.*.control",
    "models.*.baseline",
    "models.*.numbers*",
)
# The sections of `stimuli` whose entries a test asks for by name.
_NAMED_SECTIONS = ("sets", "probes", "experiments", "measurements")
_FUNCTION = re.compile(r".+\.py:\w+")
_DEFAULT_WINDOW = "primary"  # Some statistics use this window of layers unless given another.


class NamedTable(NamedTuple):
    """One named entry of `stimuli`, such as the probe "nouns"."""

    section: str
    name: str


def _tables(version: Version) -> dict[NamedTable, dict[str, Any]]:
    """Map each set, probe, experiment and measurement to its table of keys and values."""
    tables = {}
    for section in _NAMED_SECTIONS:
        for name, keys in version.values["stimuli"].get(section, {}).items():
            tables[NamedTable(section, name)] = keys
    return tables


def _strings(value: Any) -> Iterator[str]:
    """Yield every string among some nested tables and lists, the keys included."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings(list(value.items()))
    elif isinstance(value, list | tuple):
        for entry in value:
            yield from _strings(entry)


def _without(table: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in keys}


def _inputs_of(keys: Mapping[str, Any]) -> set[NamedTable]:
    """Find the tables that a table with these keys is computed from.

    They are the set that it runs on, the probe whose direction it edits, and any experiment whose
    best heads or edges it takes. The caller must drop the results that name no table, as an absent
    key gives the name "".
    """
    references = {
        NamedTable("sets", keys.get("set", "")),
        NamedTable("probes", keys.get("direction", "")),
    }
    for value in keys.values():
        if isinstance(value, dict) and value.keys() == {"of", "top"}:  # a choice of heads or edges
            references.add(NamedTable("experiments", value["of"]))
    return references


def _functions(keys: Mapping[str, Any]) -> list[str]:
    """List the project's functions that a table names, each as "FILE.py:NAME"."""
    if "files" not in keys:  # Only a table that may run code has this key.
        return []
    return [text for text in _strings(_without(keys, ["settings"])) if _FUNCTION.fullmatch(text)]


def _only_adds(change: Change) -> bool:
    """Tell whether a change merely adds to one of the fields that may grow."""
    if not any(fnmatch.fnmatchcase(change.field, field) for field in _FIELDS_THAT_MAY_GROW):
        return False
    if isinstance(change.old, list) and isinstance(change.new, list):
        return set(change.old) <= set(change.new)
    return change.old is None


def cohorts_of(version: Version, claim: str) -> list[frozenset[str]]:
    """List the groups of models on which a claim gets a verdict, whatever they are named."""
    spec = version.values["claims"].get(claim)
    if spec is None:
        return []
    cohorts = version.values["cohorts"]
    only_models = _named_models(spec)
    groups = []
    for name in spec.get("cohorts") or cohorts:
        models = frozenset(cohorts[name]["models"])
        if only_models:
            models &= only_models
        if models:
            groups.append(models)
    return groups


def _named_models(spec: Mapping[str, Any]) -> set[str]:
    """Find the models to which a claim is limited. The set is empty if it concerns them all.

    This is `ClaimSpec.named_models` for raw values, which may no longer pass validation. A claim's
    `figures` are the published numbers that it must match, each for one model or for all.
    """
    if spec.get("models"):
        return set(spec["models"])
    models_of_figures = {figure.get("model") for figure in spec.get("figures", ())}
    return set() if None in models_of_figures else models_of_figures


class BasisComparison:
    """Compare what decides one claim in an earlier and a later version of its study.

    Parameters
    ----------
    claim : The claim's id.
    earlier, later : The two versions.
    resampled : The sets or experiments that the claim's statistic was seen to resample. They catch
        a table whose name the test works out while it runs.

    Attributes
    ----------
    tables : The sets, probes, experiments and measurements that the test reads in either version.
    """

    def __init__(
        self, claim: str, earlier: Version, later: Version, resampled: Collection[str] = ()
    ) -> None:
        self._claim = claim
        self._earlier = earlier
        self._later = later
        self._resampled = set(resampled)
        self._mentions = self._mentions_in(earlier) | self._mentions_in(later)
        self.tables = self._tables_read()

    def _spec(self, version: Version) -> dict[str, Any]:
        return dict(version.values["claims"].get(self._claim, {}))

    def _mentions_in(self, version: Version) -> set[str]:
        """Collect the strings by which the claim's test may name a table, a window or a cohort.

        They come from the claim's own keys, and from all the code that its test can reach. A piece
        that the code computes is written as "*", so f"{language}-nouns" gives "*-nouns".
        """
        spec = self._spec(version)
        given_to_the_test = [spec.get(key) for key in ("parts", "settings", "figures", "layers")]
        reach = version.program.reach_of_test(self._claim)
        mentions = reach.patterns | set(_strings(given_to_the_test))
        if reach.uses_attribute("id"):  # It may pass `claim.id` as a name.
            mentions.add(self._claim)
        return mentions

    def _is_mentioned(self, name: str) -> bool:
        """Tell whether the test spells out a name, or builds a string that could be it."""
        if name in self._mentions:
            return True
        return any("*" in text and fnmatch.fnmatchcase(name, text) for text in self._mentions)

    def _with_references(self, tables: set[NamedTable]) -> set[NamedTable]:
        """Add every table that these are computed from, however indirectly."""
        closure = set(tables)
        for version in (self._earlier, self._later):
            keys_by_table = _tables(version)
            pending = list(closure & keys_by_table.keys())
            while pending:
                keys = keys_by_table[pending.pop()]
                inputs = _inputs_of(keys) & keys_by_table.keys()
                new_tables = inputs - closure
                closure |= new_tables
                pending += new_tables
        return closure

    def _tables_read(self) -> set[NamedTable]:
        """Find the tables that the claim's test reads, or all of them if its code does not say."""
        earlier_tables = set(_tables(self._earlier))
        every_table = earlier_tables | set(_tables(self._later))
        mentioned = {table for table in every_table if self._is_mentioned(table.name)}
        tables = self._with_references(mentioned)
        names = {table.name for table in tables}
        # The mentions are trusted if they name a table, and agree with what was resampled.
        if names and (not self._resampled or names & self._resampled):
            return tables
        # A test that loops over every set also reads those that were added since.
        added_sets = {NamedTable("sets", name) for name in self._resampled} & every_table
        return tables | earlier_tables | added_sets

    def _basis(self, version: Version, models: Collection[str]) -> dict[str, Any]:
        """Gather the values that decide the claim's verdicts on these models.

        The result is nested as `version.values` is, so a difference has the same dotted field.
        """
        values = version.values
        # `chat` may list models, so `reading_of` compares it for each model separately.
        stimuli = _without(values["stimuli"], (*_NAMED_SECTIONS, "chat"))
        for section in _NAMED_SECTIONS:
            stimuli[section] = {}
        data = {}
        for table, keys in _tables(version).items():
            if table in self.tables:
                stimuli[table.section][table.name] = _without(keys, _IDLE_IN_A_TABLE)
                for key, digest in values["data"].items():
                    if key.partition("/")[0] == table.name:  # The key is NAME or NAME/DETAIL.
                        data[key] = digest

        named_by_settings = {_DEFAULT_WINDOW, *_strings([stimuli, values["analysis"]])}
        windows = {}
        for name, window in values["layers"].items():
            if name in named_by_settings or self._is_mentioned(name):
                windows[name] = window
        # A test may ask for a cohort by name. One that was added since cannot have been asked for.
        cohorts = {}
        for name, cohort in values["cohorts"].items():
            if name in self._earlier.values["cohorts"] and self._is_mentioned(name):
                cohorts[name] = {"models": cohort["models"]}

        return {
            "claims": {self._claim: _without(self._spec(version), _IDLE_IN_A_CLAIM)},
            "headline_parts": {self._claim: values["headline_parts"].get(self._claim)},
            "stimuli": stimuli,
            "data": data,
            "analysis": values["analysis"],
            "layers": windows,
            "cohorts": cohorts,
            "models": {model: reading_of(version, model) for model in models},
        }

    def changed_values(self, models: Collection[str] = ()) -> list[Change]:
        """List the changes to the registration and the data that bear on these models' verdicts.

        With no `models`, the settings with which models are read are not compared.
        """
        before = self._basis(self._earlier, models)
        after = self._basis(self._later, models)
        changes = []
        for field, old, new in differences(before, after):
            change = Change(field=field, old=old, new=new)
            if not _only_adds(change):
                changes.append(change)
        return changes

    def changed_files(self) -> list[str]:
        """List the files in which the claim's test, or a function behind its evidence, changed."""
        earlier, later = self._earlier.program, self._later.program
        test_before = earlier.reach_of_test(self._claim)
        files = set(test_before.files_changed_in(later.reach_of_test(self._claim)))
        for table, keys in _tables(self._later).items():
            if table not in self.tables:
                continue
            for function in _functions(keys):
                before = earlier.reach_of_function(function, keys["files"])
                after = later.reach_of_function(function, keys["files"])
                files.update(before.files_changed_in(after))
        return sorted(files)

    def is_unchanged(self) -> bool:
        """Tell whether the claim would judge any given evidence as it did before."""
        has_claim = bool(self._spec(self._earlier) and self._spec(self._later))
        return has_claim and not self.changed_values() and not self.changed_files()


def reading_of(version: Version, model: str) -> dict[str, Any]:
    """Gather the settings with which a model is run, such as its pooling, prompt and baseline.

    The model's own table overrides the settings of the whole study.
    """
    values = version.values
    chat = values["stimuli"].get("chat", False)
    settings = {
        **values["extraction"],
        "baseline": values.get("baseline"),
        "chat": model in chat if isinstance(chat, list) else chat,
    }
    for key, value in values["models"].get(model, {}).items():
        if key not in _IDLE_IN_A_MODEL and value not in (None, {}):
            settings[key] = value
    return settings


def code_affects_a_claim(earlier: Version, later: Version) -> bool:
    """Tell whether any claim's code differs between two versions of a study."""
    claims = later.values["claims"]
    return any(BasisComparison(claim, earlier, later).changed_files() for claim in claims)
