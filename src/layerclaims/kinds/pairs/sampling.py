"""What the intervals of a set of pairs resample."""

from layerclaims._files import digest
from layerclaims._memo import memoise
from layerclaims.kinds.pairs.kind import Pairs
from layerclaims.stats.sample import Sample
from layerclaims.study import Design


def _path(kind: Pairs, name: str) -> tuple[str, ...]:
    """One name for all the sets that share data, directly or through another."""
    spec = kind.sets[name]
    if spec.corpus:
        return (spec.corpus, spec.label.casefold()) if spec.label else (spec.corpus,)
    first = kind.first_tied(name)
    return (kind.sets[first].source, first)


@memoise
def of_set(study: Design, name: str | None, pairs: int, *, slow: bool = False) -> Sample:
    """The sample of a set of so many pairs. A slow statistic gets few resamples."""
    kind, analysis = study.require(Pairs), study.registration.analysis
    path = _path(kind, name := kind.set_name(name))
    texts = [pair.trimmed()[:2] for pair in kind.pairs(name)] if kind.sets[name].file else None
    content = digest(texts) if texts else str(path)
    resamples = analysis.slow_resamples if slow else analysis.resamples
    return Sample(path, content, pairs, resamples, analysis.seed, "pairs", kind.groups(name))
