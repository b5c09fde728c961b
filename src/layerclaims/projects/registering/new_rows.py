"""Check that new rows can test a claim that is made in advance.

Rows can serve for that only once. So they must be able to support the claim, and no model of the
study may have read them yet.
"""

import itertools
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from layerclaims._files import cache_home, write_text
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.registration.lock import Lock
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.texts.drafts import Draft
from layerclaims.models.ledger import Ledger
from layerclaims.projects.discovery import open_study
from layerclaims.projects.registering.study_models import StudyModel
from layerclaims.stats.origins import too_few


def refuse_hopeless_claim(draft: Draft, criterion: Criterion) -> None:
    """Refuse a claim that no result could support, since locking it would spend its new rows."""
    _refuse_too_few_rows(draft, criterion)
    _refuse_unreachable_pvalue(draft, criterion)


def _refuse_too_few_rows(draft: Draft, criterion: Criterion) -> None:
    """Refuse new rows that are too few, or in too few groups, for the claim to be judged."""
    # We only count what would be resampled, so the sample needs no name, resamples or seed.
    origins = list(draft.units.sample((), 0, 0).origins())
    if criterion.interval is False:  # Few rows then do no harm, but few groups still do.
        origins = [origin for origin in origins if origin.noun == "groups"]
    defect = too_few(origins)
    if defect:
        reason, remedy = defect.args
        raise LayerclaimsError(f"rows: {reason}, so nothing was written. {remedy}.")


def _refuse_unreachable_pvalue(draft: Draft, criterion: Criterion) -> None:
    """Refuse a `p_below` that no p-value from so few permutations or draws could meet."""
    if draft.draws is None or criterion.p_below is None:
        return
    smallest_pvalue = min(draft.tails / (draft.draws + 1), 1)
    if criterion.p_below > smallest_pvalue:
        return
    argument = "draws" if draft.experiments else "permutations"
    remedy = f"Compute the result again with more {argument}"
    if draft.tails == 2:
        remedy += ', or with alternative="greater" or "less" if you predict the sign'
    raise LayerclaimsError(
        f"p_below: with {argument}={draft.draws}, p is at least {smallest_pvalue:.2g}, so "
        f"nothing was written. {remedy}."
    )


def texts_to_be_read(name: str, draft: Draft, files: Mapping[str, str]) -> list[str]:
    """List the distinct texts that a model will read for the new rows.

    A row of an experiment can hold several, such as a patch's source, and only the study can list
    them. Nothing may be written into the project yet, so we open the study's `files` elsewhere.
    """
    if not draft.experiments:
        return list(dict.fromkeys(draft.units.texts))
    with tempfile.TemporaryDirectory() as folder:
        for path, text in files.items():
            write_text(Path(folder, path), text)
        texts_by_set = open_study(name, folder).kind.samples()
        return list(dict.fromkeys(itertools.chain.from_iterable(texts_by_set.values())))


def find_earlier_reading(
    texts: Sequence[str], models: Sequence[StudyModel], lock: Lock | None
) -> str | None:
    """Say which model has already read some of the new texts, or return None if none has.

    `lock` is the study's own, if a notebook is being run again. What was read under it is allowed.
    """
    lock_id = lock.id if lock else None
    for model in models:
        for ledger in _ledgers(model):
            repeats = ledger.already_read(texts, unless_under=lock_id)
            if repeats:
                return (
                    f"The weights of {model.id} have already read {len(repeats):,} of the new "
                    f"texts in an earlier call, such as {repeats[0]!r:.80}, so the claim is not "
                    "made in advance. To register one in advance, give `rows` that no call has "
                    "read."
                )
    return None


def _ledgers(model: StudyModel) -> list[Ledger]:
    """Open the ledgers that list the texts which a model has read. No weights are loaded."""
    ledgers = []
    if model.weights:
        ledgers.append(Ledger.of_weights(cache_home(), model.weights))
    revision = _exact_revision(model)
    if revision:  # As in `Job.ledger`, for trained weights with no adapter.
        ledgers.append(Ledger(cache_home(), [revision, None, None]))
    return ledgers


def _exact_revision(model: StudyModel) -> str | None:
    """Return a model's commit or its folder's digest, or None if that cannot be found out."""
    if model.name_or_path is None:
        return None
    if model.gave_the_result:
        return model.revision
    try:
        from layerclaims.models.sources import Source

        return Source(model.name_or_path, model.revision).resolved().revision
    except (LayerclaimsError, ImportError):  # `extract` will say what is wrong.
        return None
