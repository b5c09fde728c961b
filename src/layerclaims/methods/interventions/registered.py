"""An experiment as a study registers it: a method's spec, beside the keys of its table."""

from typing import Annotated, Any, Self

from pydantic import (
    Field,
    SerializeAsAny,
    SerializerFunctionWrapHandler,
    StrictInt,
    StrictStr,
    ValidationInfo,
    model_serializer,
    model_validator,
)
from pydantic.functional_validators import ModelWrapValidatorHandler

from layerclaims._schema import Name, is_stored
from layerclaims._words import listing
from layerclaims.errors import unknown
from layerclaims.methods.catalogue import SPECS
from layerclaims.methods.interventions.spec import ExperimentSpec, methods_with, no_such_argument
from layerclaims.methods.texts.tables import TableSection


class RegisteredExperiment(TableSection):
    """One table of `stimuli.experiments`. In the file, the spec's keys stand beside these.

    Attributes
    ----------
    models
        The models on which the experiment runs. The default is all of them.
    files
        Any other files that your own functions read. A change to one of them makes the fixture
        stale.
    bos
        Whether a decoder's start token goes before each text. The default is the study's own `bos`.
    only
        Use only the rows in which some columns have given values, as in `{ half = "test" }`.
    """

    spec: SerializeAsAny[ExperimentSpec]
    models: Annotated[tuple[Name, ...], Field(min_length=1)] | None = None
    files: tuple[str, ...] = ()
    bos: bool | None = None
    only: dict[str, StrictStr | StrictInt] = {}

    @model_validator(mode="wrap")
    @classmethod
    def _split_off_the_spec(
        cls, content: Any, validate: ModelWrapValidatorHandler[Self], info: ValidationInfo
    ) -> Self:
        if not isinstance(content, dict):
            return validate(content)
        if "method" not in content:
            raise ValueError(f"the key `method` is required. Add it, as one of {', '.join(SPECS)}")
        method = str(content["method"])
        if method not in SPECS:
            raise ValueError(unknown("method", method, SPECS))
        table_keys = [key for key in cls.model_fields if key != "spec"]
        spec_keys = list(SPECS[method].model_fields)
        for key in content:
            # An amendment of format 2 may hold the defaults of every method's keys.
            if key not in (*table_keys, *spec_keys) and not is_stored(info):
                if not methods_with(key):
                    raise ValueError(unknown("key", key, [*spec_keys, *table_keys]))
                raise ValueError(no_such_argument(method, key, spec_keys))
        spec_content = {key: content[key] for key in spec_keys if key in content}
        spec = SPECS[method].model_validate(spec_content, context=info.context)
        return validate(
            {key: content[key] for key in table_keys if key in content} | {"spec": spec}
        )

    @model_serializer(mode="wrap")
    def _as_one_table(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        content = dict(serialize(self))
        return {**content.pop("spec", {}), **content}

    @model_validator(mode="after")
    def _refuse_idle_keys(self) -> Self:
        if self.corpus and (self.corpus not in ("scifact", "greater-than") or self.spec.group):
            raise ValueError(
                'an experiment takes only the corpus "scifact" or "greater-than", with no group'
            )
        if self.files and not self.spec.functions:
            raise ValueError("`files` are for a function of yours, and there is none. Remove them")
        return self

    @property
    def direction_probe(self) -> str | None:
        """The probe of the study that gives its direction, if one does."""
        return None if self.spec.attachment_file else self.spec.direction_name

    @property
    def source_of_rows(self) -> str:
        conditions = [f"{column} is {value}" for column, value in self.only.items()]
        selection = f" where {listing(conditions)}" if conditions else ""
        return super().source_of_rows + selection
