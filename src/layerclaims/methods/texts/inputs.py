"""Read the data of a study of texts, and digest it for the lock and for each fixture.

Two kinds of digest are made here. `data_digests` goes into the lock, and covers all of the user's
data. A model's `recipe` goes into its fixture, and covers only what would change that fixture. Both
are stored, so a change to either makes users' locks or fixtures stale.

A claims run must work without any public corpus. So nothing here that a claims run needs may read
the rows of a set that names a corpus.
"""

import re
from collections.abc import Hashable, Iterable
from typing import Any

from layerclaims._files import digest
from layerclaims._memo import memoise
from layerclaims._words import listing
from layerclaims.claims.registration.code import Code
from layerclaims.claims.registration.schema import Prompt
from layerclaims.datasets.conversations import readable
from layerclaims.datasets.downloads import Download
from layerclaims.datasets.states import Stimulus
from layerclaims.datasets.texts import TextRows
from layerclaims.errors import Defect, LayerclaimsError
from layerclaims.methods.interventions import choices
from layerclaims.methods.interventions.experimenter import Experimenter
from layerclaims.methods.probing.prober import Prober
from layerclaims.methods.sets import SetKind
from layerclaims.methods.texts.corpora import CORPORA
from layerclaims.methods.texts.measuring import Measurer
from layerclaims.methods.texts.schema import TextRegistration, TextSet
from layerclaims.models import layers as layer_rules
from layerclaims.stats.choices import Choice, first_defect


class TextInputs(SetKind[TextRegistration]):
    """The half of the kind `Texts` that needs no model: its data, its methods and their digests."""

    # The sets.

    @property
    def sets(self) -> dict[str, TextSet]:
        return self.registration.stimuli.sets

    @property
    def file_sets(self) -> list[str]:
        """The names of the sets that come from the project's own files, and not from a corpus."""
        return [name for name, spec in self.sets.items() if not spec.corpus]

    @property
    def table_names(self) -> list[str]:
        return [*self.sets, *self.registration.stimuli.experiments]

    @memoise
    def rows(self, name: str) -> TextRows:
        """Read a set from its file or its corpus."""
        spec = self.sets[name]
        if spec.corpus:
            corpus = CORPORA[spec.corpus]
            return TextRows(corpus.sample(spec.sample), corpus.layout(spec.layout), is_corpus=True)
        rows = TextRows.read(self.root / str(spec.file), spec.layout)
        if len(rows) < 2:
            raise LayerclaimsError(
                f"{rows.path}: has one row, and every statistic needs several. Add more rows."
            )
        return rows

    def has_targets(self, name: str) -> bool:
        """Whether a set is read at a target in each text. Either all rows have one or none does."""
        return bool(self.rows(name).spans[0])

    @property
    def has_messages(self) -> bool:
        """Whether any row of the study's own files is a list of chat messages."""
        in_sets = any(self.rows(name).has_messages for name in self.file_sets)
        return in_sets or any(
            experimenter.table.has_messages
            for experimenter in self.experimenters().values()
            if not experimenter.registered.corpus
        )

    def texts(self, name: str) -> Iterable[str]:
        """List a set's texts in the order that fixtures keep them, which is not the file's."""
        rows = self.rows(name)
        return rows.ordered(rows.texts)

    def set_stimuli(self, name: str, prompt: Prompt | None) -> list[Stimulus]:
        """List what a model reads for one set, in the order of its file."""
        return self.rows(name).stimuli(prompt if isinstance(prompt, str) else None)

    def stimuli(self, prompt: Prompt | None = None) -> list[Stimulus]:
        """List what a model reads, with the sets in the order of their names."""
        # These two calls refuse a bad label or measurement before any model is loaded.
        self.data_digests()
        self.probers()
        stimuli = []
        for name in sorted(self.sets):
            stimuli += self.set_stimuli(name, prompt)
        return stimuli

    def samples(self) -> dict[str, Iterable[str]]:
        """Map the name of each set and each experiment to its texts.

        The ledger notes when a model first reads these texts, which later shows whether a claim was
        locked before its evidence existed.
        """
        texts: dict[str, Iterable[str]] = {name: self.rows(name).texts for name in self.sets}
        for name, experimenter in self.experimenters().items():
            texts[name] = experimenter.table.texts
        return texts

    def members(self, name: str) -> Iterable[Hashable]:
        """List the texts, the groups and the source of a set, or of an experiment's table.

        The source is its file or its corpus. Two tables that share any member are not independent.
        """
        spec = self.sets.get(name) or self.experimenters()[name].registered
        if spec.corpus:
            return [("corpus", spec.corpus)]
        if name in self.sets:
            units, group_column = self.rows(name).units, self.sets[name].group
        else:
            experimenter = self.experimenters()[name]
            units, group_column = experimenter.table.units, experimenter.spec.group

        members: list[Hashable] = [text.strip() for text in units.texts]
        if group_column:
            members += [(group_column, group) for group in units.names]
        members.append(("file", spec.file))
        return members

    def downloads(self) -> list[Download]:
        """List the files of the corpora that the sets and the experiments name."""
        downloads: list[Download] = []
        for table in self.registration.stimuli.data_tables:
            if table.corpus:
                downloads += CORPORA[table.corpus].files
        return downloads

    # The probes, experiments and measurements.

    @memoise
    def probers(self, *, include_corpora: bool = True) -> dict[str, Prober]:
        """Design each probe. Leave out those that would read a corpus, unless `include_corpora`."""
        stimuli, analysis = self.registration.stimuli, self.registration.analysis
        set_names = list(self.sets) if include_corpora else self.file_sets
        rows = {name: self.rows(name) for name in set_names}
        probers = {}
        for name, probe in stimuli.probes.items():
            if include_corpora or not stimuli.probe_reads_a_corpus(name):
                probers[name] = Prober(name, probe, rows, analysis, self.sample_path)
        return probers

    @memoise
    def experimenters(self, model: str | None = None) -> dict[str, Experimenter]:
        """Prepare the experiments that run on one model, or by default all of them."""
        experiments = self.registration.stimuli.experiments
        experimenters = {}
        for name, experiment in experiments.items():
            if not model:
                analysis = self.registration.analysis
                experimenters[name] = Experimenter(self.root, name, experiment, analysis)
            elif not experiment.models or model in experiment.models:
                experimenters[name] = self.experimenters()[name]  # Its table is read only once.
        return experimenters

    def measurers(self, model: str | None = None) -> list[Measurer]:
        """Prepare the measurements that run on one model, or by default all of them."""
        measurers = []
        for name, spec in self.registration.stimuli.measurements.items():
            if model is None or not spec.models or model in spec.models:
                measurers.append(Measurer(self.root, name, spec))
        return measurers

    def example_rows(self, name: str, count: int) -> list[dict[str, str]]:
        """List the first rows of a set or an experiment, each by column. A corpus has none.

        A corpus belongs to someone else, so the report never quotes it.
        """
        if name in self.file_sets:
            frame = self.rows(name).table().head(count).map(str).map(readable).rename(columns=str)
            return [dict(row) for _, row in frame.iterrows()]
        if name in self.sets or self.experimenters()[name].registered.corpus:
            return []
        return [row.as_example() for row in self.experimenters()[name].table.rows[:count]]

    def circularity(self, name: str) -> Defect | None:
        """Say why an experiment cannot be judged, if it tests a choice on the rows that made it.

        The choice is of its heads or its circuit, or of its direction by a probe.
        """
        experimenter = self.experimenters()[name]
        spec, probe_name = experimenter.spec, experimenter.registered.direction_probe
        if spec.allows_same_rows:
            return None
        earlier_choices = list(experimenter.attachment.choices) if experimenter.attachment else []
        if spec.choice:
            chooser = self.experimenters()[spec.choice.of]
            earlier_choices = [Choice(spec.what_was_chosen, chooser.row_set)]
        elif probe_name:
            prober = self.probers(include_corpora=False)[probe_name]
            earlier_choices = choices.of_probe(prober.design, spec)
        return first_defect(earlier_choices, experimenter.row_set)

    def check_design(self) -> None:
        """Refuse an experiment that tests a choice on the rows that made it."""
        for name in self.experimenters():
            defect = self.circularity(name)
            if defect:
                reason, remedy = defect.args
                raise LayerclaimsError(
                    f"{self.path}: stimuli.experiments.{name}: {reason}. {remedy}."
                )

    # What the lock records.

    @memoise
    def data_digests(self) -> dict[str, str]:
        """Digest the user's data and measurements for the lock. A corpus set gets no digest."""
        # Designing the probes checks their labels, so that no study is locked with unusable ones.
        self.probers(include_corpora=False)
        digests = {name: self.rows(name).digest for name in self.file_sets}
        for name in self.file_sets:
            for key, spaces_digest in self.whitespace_digest(name).items():
                digests[f"{name}/{key}"] = spaces_digest
        for name, experimenter in self.experimenters().items():
            digests[name] = experimenter.digest
        for name in self.file_sets:
            if self._may_use_unnamed_columns(name):
                digests[f"{name}/columns"] = self._used_columns_digest(name)
        for measurer in self.measurers():
            digests[f"measurements/{measurer.name}"] = measurer.digest()
        return digests

    def measurement_digest(self, name: str) -> str:
        """Return the digest of a measurement's code and of the other files that it reads."""
        return self.data_digests()[f"measurements/{name}"]

    def _may_use_unnamed_columns(self, name: str) -> bool:
        """Whether a set has columns with no name, and the study picks some column by its number.

        A set's own digest leaves unnamed columns out, since they are mostly a DataFrame's index.
        """
        spec = self.sets[name]
        column_keys: list[object] = [spec.text, spec.target, spec.span, spec.group]
        for probe in self.registration.stimuli.probes.values():
            column_keys += [probe.labels, probe.split, probe.control]
        columns: list[object] = []
        for key in column_keys:  # A key holds one column, several, or None.
            columns += key if isinstance(key, tuple) else [key]
        picks_by_number = any(isinstance(column, int) for column in columns)
        return self.rows(name).has_unnamed_columns and picks_by_number

    def _used_columns_digest(self, name: str) -> str:
        """Digest the columns of a set that the model and the probes read, named or not."""
        digests = [self._set_recipe(name)["digest"]]
        probe_recipes = self._probe_recipes()
        for probe_name in sorted(probe_recipes):
            columns_digest = probe_recipes[probe_name].get("columns", {}).get(name)
            if columns_digest:
                digests.append(columns_digest)
        return digest(digests)

    @memoise
    def code(self, model: str | None = None) -> Code:
        """Collect the user's code that runs on one model, or by default on any.

        The result has each file's source, by its path from the project's root.
        """
        code: Code = {}
        for measurer in self.measurers(model):
            code |= measurer.code()
        for experimenter in self.experimenters(model).values():
            code |= experimenter.code()
        return code

    # What a fixture records.

    def recipe(self, model: str) -> dict[str, Any]:
        """Gather all that decides this model's fixture. A value of None is the same as no key."""
        stimuli, analysis = self.registration.stimuli, self.registration.analysis
        chat = stimuli.in_chat(model)
        probes = self._probe_recipes()
        measurements = {}
        for measurer in self.measurers(model):
            measurements[measurer.name] = self._measurement_recipe(measurer)
        experiments = {}
        for name, experimenter in self.experimenters(model).items():
            experiments[name] = experimenter.recipe(chat=chat)

        recipe: dict[str, Any] = {
            "bos": stimuli.bos,
            "probes": probes,
            "measurements": measurements,
            "experiments": experiments or None,
            "site": None if stimuli.site == "residual" else stimuli.site,
        }
        # The fixture of a corpus keeps finished estimates, so it depends on how they are resampled.
        has_a_corpus = len(self.file_sets) < len(self.sets)
        if probes or measurements or experiments or has_a_corpus:
            recipe["seed"] = analysis.seed
        recipe["resamples"] = analysis.resamples if has_a_corpus else None
        recipe["chat"] = chat
        recipe["chat_options"] = stimuli.chat_options or None
        recipe["layers"] = layer_rules.written(self.registration.window(stimuli.layers))
        recipe["sets"] = {name: self._set_recipe(name) for name in self.sets}
        return recipe

    @memoise
    def _set_recipe(self, name: str) -> dict[str, Any]:
        """Gather what decides a set's arrays. Its digest covers only the columns that do."""
        spec = self.sets[name]
        if spec.corpus:
            return spec.model_dump(mode="json", exclude_defaults=True)
        rows = self.rows(name)
        texts, spans = zip(*rows.ordered(rows.trimmed), strict=True)
        groups = rows.ordered(rows.units.names)
        recipe = {
            "digest": digest([texts, spans, groups]),
            "vectors": layer_rules.written(self.registration.window(spec.vectors)),
            "dimension": spec.dimension,
        }
        recipe |= spec.model_dump(include={"spill", "every_token"}, exclude_defaults=True)
        if rows.units.unit_names != rows.units.names:
            recipe["units"] = digest(rows.ordered(rows.units.unit_names))
        return recipe | self.whitespace_digest(name)

    @memoise
    def _probe_recipes(self) -> dict[str, dict[str, Any]]:
        """Gather what decides each probe's arrays, by the probe's name."""
        file_probers = self.probers(include_corpora=False)
        recipes = {}
        for name in self.registration.stimuli.probes:
            if name in file_probers:
                recipes[name] = file_probers[name].recipe()
            else:
                recipes[name] = self._corpus_probe_recipe(name)
        return recipes

    def _corpus_probe_recipe(self, name: str) -> dict[str, Any]:
        """Gather what decides a probe that reads a corpus, without reading that corpus."""
        probe = self.registration.stimuli.probes[name]
        recipe = probe.model_dump(mode="json", exclude_defaults=True)
        recipe["files"] = []
        for set_name in (probe.set, *probe.transfer):
            if set_name in self.file_sets:
                recipe["files"].append(self.rows(set_name).digest)
        if probe.transfer or recipe["files"]:
            # We cannot tell which rows stay together, so we record the rule that decides that.
            recipe["units"] = "by wording and target word"
        if probe.method == "mass-mean":  # We cannot count its classes, so there may be many.
            recipe["scores"] = "margins"
        return recipe

    def _measurement_recipe(self, measurer: Measurer) -> dict[str, Any]:
        """Gather what decides a measurement's arrays: its keys, its code and its set's rows."""
        spec = measurer.spec
        recipe = spec.model_dump(mode="json", exclude={"models"})
        recipe["source"] = self.measurement_digest(measurer.name)
        # The user's function sees every column, and sees the rows in the order of their file.
        recipe["rows"] = self.sets[spec.set].corpus or self.rows(spec.set).digest_in_order
        return recipe

    def field_name(self, field: str) -> str:
        """Word a dotted field of `recipe` for the message that says why a fixture is stale."""
        for measurer in self.measurers():
            if field == f"measurements.{measurer.name}.source":
                return f"the digest of {listing([measurer.path.name, *measurer.spec.files])}"
            if field == f"measurements.{measurer.name}.rows":
                return f"the digest of {self.sets[measurer.spec.set].file}, in its order"
        for name, spec in self.registration.stimuli.experiments.items():
            if field == f"experiments.{name}.rows":
                return f"the digest of what the experiment {name} reads in {spec.source_of_rows}"

        match = re.fullmatch(r"(?P<noun>probe|set)s\.(?P<name>[^.]+)\.units", field)
        if match:
            return f"the digest of which rows stay together in the {match['noun']} {match['name']}"
        match = re.fullmatch(r"probes\.(?P<probe>[^.]+)\.columns\.(?P<set>.+)", field)
        if match and match["set"] in self.sets:
            file = self.sets[match["set"]].file
            return f"the digest of what the probe {match['probe']} reads in {file}"
        return super().field_name(field)
