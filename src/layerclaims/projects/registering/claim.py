"""Make a study's claim from a result and a criterion, and choose the statistic that it checks."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

from layerclaims._schema import from_arguments
from layerclaims.claims.registration.claims import ClaimSpec, quorum_in_words
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.reading.reading import LayersLike, as_window
from layerclaims.methods.texts.drafts import Draft
from layerclaims.models.layers import select

# At how many of its layers a claim must hold.
LayerQuorum: TypeAlias = int | Literal["all", "majority"]

# The keys of a criterion that say an effect exists. One layer is enough to show that.
_EFFECT_CONDITIONS = {"above", "at_least", "p_below", "excludes"}
# Those that are about the shape of the statistic's curve over the layers.
_CURVE_CONDITIONS = {"order", "peak", "trough"}
# Those that change how a condition is judged, and are not conditions themselves.
_QUALIFIERS = {"interval", "correction", "absolute", "within"}


class DraftClaim(NamedTuple):
    """A claim's table in the registration, and the Python expression that its test checks."""

    spec: ClaimSpec
    statistic: str

    def as_post_hoc(self) -> "DraftClaim":
        return DraftClaim(self.spec.model_copy(update={"status": "post hoc"}), self.statistic)


def make_criterion(arguments: Mapping[str, object]) -> Criterion:
    """Build a criterion from those of `register`'s arguments that are not None."""
    keys = {key: value for key, value in arguments.items() if value is not None}
    if keys.keys() <= _QUALIFIERS:
        raise LayerclaimsError("The claim has no condition. Give one, such as above=0.")
    return from_arguments(Criterion, keys)


def make_claim(
    draft: Draft,
    criterion: Criterion,
    layers: LayersLike | None,
    holds: LayerQuorum | None,
    statement: str | None,
    *,
    has_new_rows: bool,
) -> DraftClaim:
    """Claim that a draft's statistic meets a criterion. The arguments are `register`'s."""
    keys: dict[str, object] = {
        "statement": "",
        "status": "registered" if has_new_rows else "post hoc",
        "quantity": draft.quantity,
        "criterion": criterion,
    }
    conditions = criterion.model_fields_set
    names_layers = layers is not None or holds is not None
    statistic = draft.statistic  # This is Python source, which goes into the study's test.

    if not draft.layers:  # The result is an experiment's, and has cells in place of layers.
        if names_layers:
            raise LayerclaimsError("An experiment takes no `layers` or `holds`. Name a `cell`.")
    elif conditions & _CURVE_CONDITIONS:
        if names_layers:
            raise LayerclaimsError(
                "A criterion about the whole curve takes no `layers` or `holds`. Leave them out."
            )
        if draft.has_unread_layers:
            statistic += f"[{list(draft.layers)}]"
    elif conditions == {"p_below"} and draft.best_layer_statistic and not names_layers:
        keys["quantity"] = f"{draft.quantity}, at its best layer"
        statistic = draft.best_layer_statistic
    else:
        keys |= _layer_keys(draft, criterion, layers, holds)

    spec = from_arguments(ClaimSpec, keys)
    if spec.layers is not None:
        statistic = _statistic_at_a_layer(draft, spec, has_new_rows=has_new_rows)
    spec = spec.model_copy(update={"statement": statement or _default_statement(spec)})
    return DraftClaim(spec, statistic)


def _layer_keys(
    draft: Draft, criterion: Criterion, layers: LayersLike | None, holds: LayerQuorum | None
) -> dict[str, object]:
    """Choose the `layers` and `holds` of a claim that is judged at each layer."""
    keys: dict[str, object] = {}
    if layers is not None:
        keys["layers"] = as_window(layers)
    elif draft.has_unread_layers:
        keys["layers"] = list(draft.layers)
    else:
        keys["layers"] = "all"

    conditions = criterion.model_fields_set - _QUALIFIERS
    claims_an_effect = conditions <= _EFFECT_CONDITIONS
    if holds is not None:
        keys["holds"] = {"layers": holds}
    elif layers is None and claims_an_effect and len(draft.layers) > 1:
        keys["holds"] = {"layers": 1}
    return keys


def _statistic_at_a_layer(draft: Draft, claim: ClaimSpec, *, has_new_rows: bool) -> str:
    """Write the Python for the statistic at one of a claim's layers, all of which were read."""
    assert claim.layers is not None
    claimed_layers = set(select(claim.layers, {}, draft.depth - 1))
    unread = claimed_layers - set(draft.layers)
    if unread:
        raise LayerclaimsError(f"layers: {min(unread)} was not read. Leave it out, or read it too.")
    if not has_new_rows and claimed_layers < set(draft.layers):
        # These layers were picked with all the others in view, on the same rows.
        return f"{draft.statistic}.allowing_for_search()[layer]"
    return f"{draft.statistic}[layer]"


def _default_statement(claim: ClaimSpec) -> str:
    """Put a claim into one sentence, for a user who gave none."""
    criterion = claim.criterion
    bounds = " and ".join(words for words, _ in criterion.regions())
    if not bounds:
        predicate = f"is such that {criterion.describe()}"
    elif criterion.p_below:
        predicate = f"is {bounds}, with p < {criterion.p_below:g}"
    else:
        predicate = f"is {bounds}"
    if claim.layers == "all":
        quorum = claim.holds.layers
        predicate += " at some layer" if quorum == 1 else f" at {quorum_in_words(quorum, 'layer')}"
    return f"{claim.quantity[0].upper()}{claim.quantity[1:]} {predicate}."
