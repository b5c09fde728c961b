"""Read the files of a finished run back as pandas DataFrames."""

import csv
import io
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from layerclaims._files import read_text
from layerclaims.claims.verdicts.results import REPORT_ONLY_FIELDS, Cell
from layerclaims.errors import LayerclaimsError
from layerclaims.report import outputs

if TYPE_CHECKING:
    from pandas import DataFrame

_CELL_COLUMNS = [name for name in Cell.model_fields if name not in REPORT_ONLY_FIELDS]
_NUMERIC_CELL_COLUMNS = ("layer", "value", "low", "high", "pvalue", "z")
_VERDICT_COLUMNS = [
    "study",
    "claim",
    "cohort",
    "part",
    "verdict",
    "level",
    "tally",
    "robustness",
    "statement",
    "status",
    "criterion",
    "reported",
    "agreement",
    "original_criterion",
    "warning",
]
# The columns of cells.csv that have another name in the DataFrame.
_RENAMED_CSV_COLUMNS = {"ci_low": "low", "ci_high": "high", "reported": "printed"}


class ResultFrames(NamedTuple):
    """The results of a run: a row for each cell, and a row for each overall verdict."""

    cells: "DataFrame"
    verdicts: "DataFrame"


class _StoredClaim(NamedTuple):
    """One claim's entry in results.json, with the two names that it is filed under."""

    study: str
    name: str
    entry: dict[str, Any]


def load_results(path: str | Path = ".") -> ResultFrames:
    """Load the cells and the verdicts of a pytest run as DataFrames.

    Parameters
    ----------
    path
        A project's folder, for its latest run; or a run's `results.json`, or the folder that holds
        that file.

    Returns
    -------
    ResultFrames
        A named tuple of two DataFrames. `cells` has a row for each claim, model, layer and part,
        and `verdicts` has a row for each claim, cohort and part. The manual's page "File formats"
        lists their columns.

    Examples
    --------
    >>> import subprocess, sys, tempfile
    >>> import layerclaims as lc
    >>> with tempfile.TemporaryDirectory() as project:
    ...     for command in (["layerclaims", "init", "."], ["pytest"]):
    ...         output = subprocess.check_output([sys.executable, "-m", *command], cwd=project)
    ...     cells, verdicts = lc.load_results(project)
    >>> verdicts[["study", "claim", "verdict"]]
           study       claim    verdict
    0  durations  sub-scalar  supported
    """
    results_file = _find_results_file(Path(path))
    claims = _read_claims(results_file)
    if all("cells" in claim.entry for claim in claims):
        cell_rows = _cell_rows(claims)
    else:  # Release 0.1.0 kept the cells only in cells.csv.
        cell_rows = _cell_rows_from_csv(results_file.with_name("cells.csv"))
    return ResultFrames(_cells_frame(cell_rows), _verdicts_frame(claims))


def _find_results_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    if (path / "results.json").exists():
        return path / "results.json"
    return outputs.folder(path) / "results.json"


def _read_claims(path: Path) -> list[_StoredClaim]:
    if not path.is_file():
        raise LayerclaimsError(f"{path}: no such file. Run `pytest` in the project first.")
    claims = []
    try:
        content = json.loads(read_text(path))
        if content["format"] != outputs.RESULTS_FORMAT:
            raise LayerclaimsError(
                f"{path}: a later release wrote these results. Upgrade layerclaims to read them."
            )
        for study_name, study_entry in content["studies"].items():
            for claim_name, claim_entry in study_entry["claims"].items():
                claims.append(_StoredClaim(study_name, claim_name, claim_entry))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise LayerclaimsError(
            f"{path}: this is not a run's results, or it is damaged. Run `pytest` again."
        ) from error
    if not claims:
        raise LayerclaimsError(
            f"{path}: that run gave no verdict. Fix the problem that `summary.md` names, and run "
            "`pytest` again."
        )
    return claims


def _cell_rows(claims: list[_StoredClaim]) -> list[dict[str, Any]]:
    rows = []
    for claim in claims:
        for cell in claim.entry["cells"]:
            rows.append({"study": claim.study, "claim": claim.name, **cell})
    return rows


def _cell_rows_from_csv(path: Path) -> list[dict[str, Any]]:
    rows = []
    for csv_row in csv.DictReader(io.StringIO(read_text(path), newline="")):
        row = {}
        for column, text in csv_row.items():
            if text:
                name = _RENAMED_CSV_COLUMNS.get(column, column)
                row[name] = text.removeprefix("'")  # This undoes `as_csv_text`.
        rows.append(row)
    return rows


def _cells_frame(rows: list[dict[str, Any]]) -> "DataFrame":
    """Build the table of cells. A missing number is NaN or NA, and a missing text is ""."""
    import pandas as pd

    # Starting from objects stops pandas from taking a model named "007" for a number.
    frame = pd.DataFrame(rows, columns=_CELL_COLUMNS, dtype=object)
    frame = frame.astype(dict.fromkeys(_NUMERIC_CELL_COLUMNS, "float64"))
    frame = frame.astype({"layer": "Int64"})
    text_columns = [name for name in _CELL_COLUMNS if name not in _NUMERIC_CELL_COLUMNS]
    return frame.fillna(dict.fromkeys(text_columns, "")).infer_objects()


def _verdicts_frame(claims: list[_StoredClaim]) -> "DataFrame":
    import pandas as pd

    rows = []
    for claim in claims:
        for verdict in claim.entry["verdicts"]:
            # In an older file, only the claim has a status, and only the cohort has a robustness.
            # Where the verdict has those of its own, they replace them.
            cohort_robustness = claim.entry["robustness"].get(verdict["cohort"], {})
            row = dict(claim.entry, study=claim.study, claim=claim.name)
            row["robustness"] = cohort_robustness.get("word")
            row.update(verdict)
            rows.append(row)
    frame = pd.DataFrame(rows, columns=_VERDICT_COLUMNS, dtype=object)
    return frame.fillna("").infer_objects()
