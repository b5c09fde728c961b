"""The kind of study in which values are written into templates: its stimuli and its fixture."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from layerclaims._words import listing, number
from layerclaims.claims.evidence.fixtures import Arrays, Provenance
from layerclaims.claims.registration.schema import Prompt
from layerclaims.claims.study import Kind, StimuliDescription
from layerclaims.corrections import Correction
from layerclaims.datasets.states import TARGET, States, Stimulus
from layerclaims.errors import LayerclaimsError, Remark
from layerclaims.methods.magnitudes import reduction
from layerclaims.methods.magnitudes.schema import PLACEHOLDER, TemplateRegistration
from layerclaims.stats import dispersion
from layerclaims.stats.arrays import Array
from layerclaims.stats.noise import Noise

_SPREADS_IN_WORDS = {
    "eucl": "the mean distance",
    "residual": "the mean distance after each template's mean is removed",
    "proj": "the spread along the main axis on which the values differ",
}


class Templates(Kind[TemplateRegistration]):
    """Each value is written into each template, and the state at its last token is read."""

    name = "templates"
    schema = TemplateRegistration
    corrections = (Correction.LAYER_TESTS, Correction.EXPONENTS, Correction.PARTIAL_RANKS)

    def stimuli(self, prompt: Prompt | None = None) -> list[Stimulus]:
        """List every template of the first value, then every template of the second, and so on."""
        spec = self.registration.stimuli
        stimuli = []
        for value_text in spec.written:
            for template in spec.templates:
                text = template.replace(PLACEHOLDER, value_text)
                start = template.index(PLACEHOLDER)
                span = (start, start + len(value_text))
                stimuli.append(Stimulus(text, span, f"{self.path}: {text!r:.80}"))
        return stimuli

    def shape(self, prompt: Prompt | None = None) -> tuple[int, ...]:
        return self.registration.stimuli.shape

    def pooling(self, requested: str | None) -> str:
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
        byte_count = (blocks + 1) * reduction.bytes_per_layer(self.registration.stimuli, width)
        return byte_count, 'Set keep = "within-value", or use fewer values'

    def reduce(self, model: str, states: States, pooling: str, prompt: Prompt | None) -> Arrays:
        return reduction.pack(self.registration.stimuli, states, pooling)

    def placebo(self, noise: Noise, effect: float, prompt: Prompt | None) -> tuple[Array, None]:
        """Simulate states that scatter around each value's centroid, with α = effect / 2.

        Part of the scatter belongs to the template, and is the same for every value.
        """
        spec = self.registration.stimuli
        value_numbers, template_numbers = np.indices(spec.shape).reshape(2, -1)
        log_magnitudes = np.log(list(spec.written.values()))
        spread_of_value = np.exp(effect / 2 * (log_magnitudes - log_magnitudes.mean()))

        template_noise = noise.draw_states(template_numbers)
        stimulus_noise = noise.draw_states(range(len(value_numbers)))
        centroids = noise.draw_states(value_numbers)
        spreads = spread_of_value[value_numbers, None, None]
        return centroids + spreads * (template_noise + stimulus_noise), None

    def inspect(self, arrays: Arrays, provenance: Provenance | None) -> Iterator[Remark]:
        """Remark on a massive activation, which can decide an exponent, and on failed vectors."""
        chunks = reduction.unpack_in_chunks(self.registration.stimuli, arrays)
        # Each vector's norm over its layer's median, of shape (layers, values, templates).
        norm_ratios = np.concatenate([dispersion.norm_ratio(chunk) for chunk in chunks])
        by_stimulus = np.nan_to_num(norm_ratios).reshape(len(norm_ratios), -1)
        layer, stimulus = np.unravel_index(np.argmax(by_stimulus), by_stimulus.shape)
        largest_ratio = by_stimulus[layer, stimulus]
        if largest_ratio > self.registration.analysis.massive_norm:
            text = self.stimuli()[stimulus].text
            yield Remark(
                f"massive activation, {largest_ratio:.0f}× the median norm "
                f"(layer {layer}, “{text}”)"
            )
        if "failed" in arrays:
            yield Remark(f"{arrays['failed'].sum()} failed vectors are left out")

    def describe(self) -> StimuliDescription:
        spec = self.registration.stimuli
        rule = self.registration.analysis.outliers
        about_values = f"The values are {listing(spec.written)}."
        about_outliers = "No point is excluded as an outlier."
        if rule:
            about_outliers = (
                f"Points above {number(rule.factor)} times their layer's median are excluded "
                f"from {listing(rule.parts)}."
            )
        return StimuliDescription(
            text=f"{about_values} {about_outliers} Each value goes in these templates:",
            items=spec.templates,
            data=f"{len(spec.written):,} values, each in {len(spec.templates):,} templates",
            methods=self._methods(),
        )

    def _methods(self) -> str:
        """Describe the stimuli and the estimators, for a paper."""
        spec, analysis = self.registration.stimuli, self.registration.analysis
        written = sorted(spec.written, key=spec.written.__getitem__)
        sentences = [
            f"The stimuli are {len(written):,} values, each in {len(spec.templates):,} templates, "
            f"and range from “{written[0]}” to “{written[-1]}”.",
            "We read the state at each value's last token, at every layer.",
            "A value's spread is how far its states differ across the templates, which by default "
            "is their mean distance from their centroid.",
            "An exponent is the least-squares slope of the log of the spread on the log of the "
            "value's magnitude (Cacioli 2026).",
        ]
        if analysis.outliers and analysis.outliers.parts:
            measures = listing(_SPREADS_IN_WORDS[part] for part in analysis.outliers.parts)
            sentences.append(
                f"For {measures}, a spread above {number(analysis.outliers.factor)} times its "
                "layer's median was left out of the fit."
            )
        if analysis.covariates:
            sentences.append("A correlation with a covariate has Fisher's (1921) interval.")
        return " ".join(sentences)
