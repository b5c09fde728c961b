"""What a study of texts reads, and the digests by which a lock and a fixture know it."""

import re
from collections.abc import Hashable, Iterable
from typing import Any

from layerclaims._files import digest
from layerclaims._memo import memoise
from layerclaims._words import listing
from layerclaims.claims.registration.code import Code
from layerclaims.claims.registration.schema import Prompt
from layerclaims.claims.study import Description
from layerclaims.datasets.downloads import Download
from layerclaims.datasets.states import Stimulus
from layerclaims.datasets.texts import Rows
from layerclaims.errors import Defect, LayerclaimsError
from layerclaims.methods.interventions import choices
from layerclaims.methods.interventions.experimenter import Experimenter
from layerclaims.methods.probing.prober import Prober
from layerclaims.methods.sets import SetKind
from layerclaims.methods.texts import methods
from layerclaims.methods.texts.corpora import CORPORA
from layerclaims.methods.texts.measuring import Measurer
from layerclaims.methods.texts.schema import TextRegistration, TextSet
from layerclaims.models import layers as layer_rules
from layerclaims.stats.choices import first_defect


class TextInputs(SetKind[TextRegistration]):
    @property
    def sets(self) -> dict[str, TextSet]:
        return self.registration.stimuli.sets

    @property
    def tables(self) -> list[str]:
        return [*self.sets, *self.registration.stimuli.experiments]

    @property
    def _own_sets(self) -> list[str]:
        """Those of the project's own files. A claims run reads no corpus."""
        return [name for name, spec in self.sets.items() if not spec.corpus]

    @memoise
    def rows(self, name: str) -> Rows:
        if (spec := self.sets[name]).corpus:
            corpus = CORPORA[spec.corpus]
            return Rows(corpus.sheet(spec.sample), corpus.layout(spec.layout), is_corpus=True)
        if len(found := Rows.read(self.root / str(spec.file), spec.layout)) < 2:
            raise LayerclaimsError(
                f"{found.path}: has one row, and no statistic is of one. Add more."
            )
        return found

    @memoise
    def probers(self, *, of_corpora: bool = True) -> dict[str, Prober]:
        stimuli, analysis = self.registration.stimuli, self.registration.analysis
        rows = {name: self.rows(name) for name in (self.sets if of_corpora else self._own_sets)}
        return {
            name: Prober(name, probe, rows, analysis, self.sample_path)
            for name, probe in stimuli.probes.items()
            if of_corpora or not stimuli.is_of_corpus(name)
        }

    @memoise
    def experimenters(self, model: str | None = None) -> dict[str, Experimenter]:
        """Those that run on a model, or all."""
        if model:
            every = self.experimenters().items()
            return {
                name: each for name, each in every if model in (each.registered.models or [model])
            }
        specs, analysis = self.registration.stimuli.experiments, self.registration.analysis
        return {name: Experimenter(self.root, name, each, analysis) for name, each in specs.items()}

    def circularity(self, name: str) -> Defect | None:
        """Say why an experiment cannot be judged, if it tests a choice on the rows that made it."""
        experimenter = self.experimenters()[name]
        spec, probe = experimenter.spec, experimenter.registered.direction_probe
        made_choices = []
        if spec.head_choice:
            made_choices = [choices.of_heads(self.experimenters()[spec.head_choice.of].row_set)]
        elif probe:
            made_choices = choices.of_probe(self.probers(of_corpora=False)[probe].design, spec)
        return first_defect(made_choices, experimenter.row_set)

    def check_design(self) -> None:
        for name in self.experimenters():
            defect = self.circularity(name)
            if defect:
                reason, remedy = defect.args
                raise LayerclaimsError(
                    f"{self.path}: stimuli.experiments.{name}: {reason}. {remedy}."
                )

    def downloads(self) -> list[Download]:
        specs = (*self.sets.values(), *self.registration.stimuli.experiments.values())
        return [file for each in specs if each.corpus for file in CORPORA[each.corpus].files]

    def _measurers(self, model: str | None = None) -> list[Measurer]:
        """Those that run on a model, or all."""
        return [
            Measurer(self.root, name, spec)
            for name, spec in self.registration.stimuli.measurements.items()
            if model is None or model in (spec.models or [model])
        ]

    def members(self, name: str) -> Iterable[Hashable]:
        table = self.sets.get(name) or self.experimenters()[name].registered
        if table.corpus:
            return [("corpus", table.corpus)]
        if name in self.sets:
            units, group_column = self.rows(name).units, self.sets[name].group
        else:
            experimenter = self.experimenters()[name]
            units, group_column = experimenter.table.units, experimenter.spec.group
        groups = [(group_column, group) for group in units.names] if group_column else []
        return [*map(str.strip, units.texts), *groups, ("file", table.file)]

    def texts(self, name: str) -> Iterable[str]:
        return self.rows(name).ordered(self.rows(name).texts)

    def _stimuli(self, name: str, prompt: Prompt | None) -> list[Stimulus]:
        return self.rows(name).stimuli(prompt if isinstance(prompt, str) else None)

    def stimuli(self, prompt: Prompt | None = None) -> list[Stimulus]:
        self.data_digests()  # a bad label or measurement is refused before any model loads
        self.probers()
        return [each for name in sorted(self.sets) for each in self._stimuli(name, prompt)]

    def _may_use_unnamed_columns(self, name: str) -> bool:
        """A set's own digest leaves those out, as they are mostly a library's index."""
        spec, probes = self.sets[name], self.registration.stimuli.probes.values()
        used: list[Any] = [spec.text, spec.target, spec.span, spec.group]
        used += (each for p in probes for each in (p.labels, p.split, p.control))
        flat = (c for each in used for c in (each if isinstance(each, tuple) else [each]))
        return self.rows(name).has_unnamed_columns and any(isinstance(c, int) for c in flat)

    @memoise
    def data_digests(self) -> dict[str, str]:
        self.probers(of_corpora=False)  # or a study could be locked with labels that none can use
        found = {name: self.rows(name).digest for name in self._own_sets}
        found |= {f"{n}/{key}": e for n in self._own_sets for key, e in self.spaces(n).items()}
        found |= {name: each.digest for name, each in self.experimenters().items()}
        for name in filter(self._may_use_unnamed_columns, self._own_sets):
            probes = (
                each.get("columns", {}).get(name)
                for _, each in sorted(self._probes_recipe().items())
            )
            found[f"{name}/columns"] = digest(
                [self._set_recipe(name)["digest"], *filter(None, probes)]
            )
        return found | {f"measurements/{each.name}": each.digest() for each in self._measurers()}

    @memoise
    def code(self, model: str | None = None) -> Code:
        code: Code = {}
        for measurer in self._measurers(model):
            code |= measurer.code()
        for experimenter in self.experimenters(model).values():
            code |= experimenter.code()
        return code

    def samples(self) -> dict[str, Iterable[str]]:
        prompts = {name: each.table.texts for name, each in self.experimenters().items()}
        return {**{name: self.rows(name).texts for name in self.sets}, **prompts}

    @memoise
    def _set_recipe(self, name: str) -> dict[str, Any]:
        """Its digest is of the columns that the fixture depends on."""
        if (spec := self.sets[name]).corpus:
            return spec.model_dump(mode="json", exclude_defaults=True)
        rows = self.rows(name)
        used = [*zip(*rows.ordered(rows.trimmed), strict=True), rows.ordered(rows.units.names)]
        vectors = layer_rules.written(self.registration.window(spec.vectors))
        found = {"digest": digest(used), "vectors": vectors, "dimension": spec.dimension}
        found |= spec.model_dump(include={"spill", "every_token"}, exclude_defaults=True)
        if rows.units.unit_names != rows.units.names:
            found["units"] = digest(rows.ordered(rows.units.unit_names))
        return found | self.spaces(name)

    @memoise
    def _probes_recipe(self) -> dict[str, Any]:
        specs, own = self.registration.stimuli.probes, self.probers(of_corpora=False)
        found = {
            name: each.model_dump(mode="json", exclude_defaults=True)
            for name, each in specs.items()
        }
        for name in specs.keys() - own.keys():  # whose finished estimates are kept
            used = (s for s in (specs[name].set, *specs[name].transfer) if s in self._own_sets)
            found[name]["files"] = [self.rows(each).digest for each in used]
            if specs[name].transfer or found[name]["files"]:
                # Without the corpus, nothing can tell which rows this joins or leaves out.
                found[name]["units"] = "by wording and target word"
        return found | {name: prober.recipe() for name, prober in own.items()}

    def recipe(self, model: str) -> dict[str, Any]:
        stimuli = self.registration.stimuli
        found: dict[str, Any] = {"bos": stimuli.bos, "probes": self._probes_recipe()}
        found["measurements"] = {
            each.name: {
                **each.spec.model_dump(mode="json", exclude={"models"}),
                "source": self.data_digests()[f"measurements/{each.name}"],
                "rows": self.sets[each.spec.set].corpus or self.rows(each.spec.set).digest_in_order,
            }
            for each in self._measurers(model)
        }
        found["experiments"] = {
            name: experimenter.recipe(chat=stimuli.in_chat(model))
            for name, experimenter in self.experimenters(model).items()
        } or None
        found["site"] = None if stimuli.site == "residual" else stimuli.site
        is_summarised = len(self._own_sets) < len(self.sets)
        if stimuli.probes or found["measurements"] or found["experiments"] or is_summarised:
            found["seed"] = self.registration.analysis.seed
        found["resamples"] = self.registration.analysis.resamples if is_summarised else None
        return found | {
            "chat": stimuli.in_chat(model),
            "layers": layer_rules.written(self.registration.window(stimuli.layers)),
            "sets": {name: self._set_recipe(name) for name in self.sets},
        }

    def field_name(self, field: str) -> str:
        for each in self._measurers():
            if field == f"measurements.{each.name}.source":
                return f"the digest of {listing([each.path.name, *each.spec.files])}"
            if field == f"measurements.{each.name}.rows":
                return f"the digest of {self.sets[each.spec.set].file}, in its order"
        for name, spec in self.registration.stimuli.experiments.items():
            if field == f"experiments.{name}.rows":
                return f"the digest of what the experiment {name} reads in {spec.source_of_rows}"
        if units_of := re.fullmatch(r"(probe|set)s\.([^.]+)\.units", field):
            return f"the digest of which rows stay together in the {units_of[1]} {units_of[2]}"
        if found := re.fullmatch(r"probes\.([^.]+)\.columns\.(.+)", field):
            if own := self.sets.get(found[2]):
                return f"the digest of what the probe {found[1]} reads in {own.file}"
        return super().field_name(field)

    def describe(self) -> Description:
        stimuli, items = self.registration.stimuli, list[str]()
        items += [f"{n}: {spec.source_of_rows}" for n, spec in self.sets.items() if spec.corpus]
        for name in self._own_sets:
            spec = self.sets[name]
            said = f"{name}: the {len(self.rows(name)):,} rows of {spec.file}"
            said += ", read at their targets" if self.rows(name).spans[0] else ""
            said += ", read at every token" if spec.every_token else ""
            said += f", in groups by the column {spec.group}" if spec.group else ""
            items.append(f"{said}, with the digest {self.data_digests()[name]}")
        items += [f"The probe {name}: {each.describe()}" for name, each in stimuli.probes.items()]
        items += [each.describe() for each in self.experimenters().values()]
        for each in self._measurers():
            source = self.data_digests()[f"measurements/{each.name}"]
            items.append(
                f"The measurement {each.name}: {each.spec.function} on {each.spec.set}, "
                f"with the digest {source}"
            )
        chat = (
            " A model's chat template frames it, where the study says so." if stimuli.chat else ""
        )
        read = "Each row of a set is read as one vector at each layer." if self.sets else ""
        return Description(
            f"{read}{chat} The study has:".strip(),
            items,
            methods.data(stimuli),
            methods.of(stimuli, self.experimenters()),
        )
