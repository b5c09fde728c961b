"""Values in templates: each value is written into each template, and its last token is read."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from layerclaims._words import listing, number
from layerclaims.claims.evidence.fixtures import Arrays, Provenance
from layerclaims.claims.registration.schema import Prompt
from layerclaims.claims.study import Description, Kind
from layerclaims.corrections import Correction
from layerclaims.datasets.states import TARGET, States, Stimulus
from layerclaims.errors import LayerclaimsError, Remark
from layerclaims.methods.magnitudes import reduction
from layerclaims.methods.magnitudes.schema import PLACEHOLDER, TemplateRegistration
from layerclaims.stats import dispersion
from layerclaims.stats.arrays import Array
from layerclaims.stats.noise import Noise


class Templates(Kind[TemplateRegistration]):
    name = "templates"
    schema = TemplateRegistration
    corrections = (Correction.LAYER_TESTS, Correction.EXPONENTS)

    def stimuli(self, prompt: Prompt | None = None) -> list[Stimulus]:
        spec, found = self.registration.stimuli, []
        for word in spec.written:
            for template in spec.templates:
                start, text = template.index(PLACEHOLDER), template.replace(PLACEHOLDER, word)
                where = f"{self.path}: {text!r:.80}"
                found.append(Stimulus(text, (start, start + len(word)), where))
        return found

    def shape(self, prompt: Prompt | None = None) -> tuple[int, ...]:
        return self.registration.stimuli.shape

    def pooling(self, asked: str | None) -> str:
        return TARGET

    def check_reading(self, pooling: str | None, prompt: Prompt | None) -> None:
        if pooling or prompt:
            raise LayerclaimsError(
                f"{self.path}: a study of templates takes no prompt or pooling. "
                "Write the prompt into the templates."
            )

    def recipe(self, model: str) -> dict[str, Any]:
        spec = self.registration.stimuli
        return {"templates": spec.templates, "values": list(spec.written), "keep": spec.keep}

    def size(self, model: str, blocks: int, width: int) -> tuple[int, str]:
        spans, vectors = reduction.spans(self.registration.stimuli)
        rank = min(vectors, width)
        numbers = spans * (vectors * rank - rank * (rank - 1) // 2)
        return 4 * (blocks + 1) * numbers, 'Set keep = "within-value", or use fewer values'

    def reduce(self, model: str, states: States, pooling: str, prompt: Prompt | None) -> Arrays:
        return reduction.pack(self.registration.stimuli, states, pooling)

    def placebo(self, noise: Noise, effect: float, prompt: Prompt | None) -> tuple[Array, None]:
        """Each value and each template has a part of its own. The effect is twice the exponent."""
        spec = self.registration.stimuli
        values, templates = np.indices(spec.shape).reshape(2, -1)
        logs = np.log(list(spec.written.values()))
        spread = np.exp(effect / 2 * (logs - logs.mean()))[values, None, None]
        scatter = noise.like(templates) + noise.like(range(len(values)))
        return noise.like(values) + spread * scatter, None

    def inspect(self, arrays: Arrays, made: Provenance | None) -> Iterator[Remark]:
        pieces = reduction.pieces(self.registration.stimuli, arrays)
        ratios = np.concatenate([dispersion.norm_ratio(piece) for piece in pieces])
        layer, value, carrier = np.unravel_index(np.argmax(np.nan_to_num(ratios)), ratios.shape)
        if ratios[layer, value, carrier] > self.registration.analysis.massive_norm:
            text = self.stimuli()[value * ratios.shape[-1] + carrier].text
            yield Remark(
                f"massive activation, {ratios[layer, value, carrier]:.0f}× the median norm "
                f"(layer {layer}, “{text}”)"
            )
        if "failed" in arrays:
            yield Remark(f"{arrays['failed'].sum()} failed vectors are left out")

    def describe(self) -> Description:
        spec, rule = self.registration.stimuli, self.registration.analysis.outliers
        excluded = "No point is excluded as an outlier."
        if rule:
            excluded = (
                f"Points above {number(rule.factor)} times their layer's median are excluded "
                f"from {listing(rule.parts)}."
            )
        values = f"The values are {listing(spec.written)}."
        return Description(
            f"{values} {excluded} Each value goes in these templates:",
            spec.templates,
            f"{len(spec.written):,} values, each in {len(spec.templates):,} templates",
            "The state at each value's last token is read. An exponent is the least-squares slope "
            "of its log spread over the templates on the log value (Cacioli 2026), and a "
            "correlation with a covariate has Fisher's (1921) interval.",
        )
