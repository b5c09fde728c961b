"""Results whose attributes depend on what was asked for, as a probe of a quantity has no `auc`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from layerclaims.errors import LayerclaimsError


class MissingAttribute(LayerclaimsError, AttributeError):
    """A result lacks an attribute that other results have. `hasattr` gives False."""


class HasOptionalAttributes(ABC):
    """Hides from `dir` the attributes that a result lacks, and explains why if one is asked for.

    A subclass calls `_require` at the start of each optional property.
    """

    @abstractmethod
    def _reasons_for_missing(self) -> Mapping[str, str]:
        """Map each attribute that this result lacks to the reason, and to how to get it."""

    @abstractmethod
    def _missing_attribute(self, name: str) -> MissingAttribute:
        """Build the error for one of the attributes in `_reasons_for_missing`."""

    def _require(self, name: str) -> None:
        """Refuse an attribute that this result lacks."""
        if name in self._reasons_for_missing():
            raise self._missing_attribute(name)

    def __dir__(self) -> list[str]:
        missing = self._reasons_for_missing()
        return [name for name in super().__dir__() if name not in missing]
