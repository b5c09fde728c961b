"""A run's results as DataFrames."""

import csv
import io
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from layerclaims._files import read_text
from layerclaims.claims.verdicts.results import FOR_THE_REPORT, Cell
from layerclaims.errors import LayerclaimsError
from layerclaims.report import outputs

if TYPE_CHECKING:
    from pandas import DataFrame

_NUMBERS = ("value", "low", "high", "pvalue", "z")
_CELLS = [name for name in Cell.model_fields if name not in FOR_THE_REPORT]
_VERDICTS = ("study", "claim", "cohort", "part", "verdict", "level", "tally", "robustness")
_CLAIM = (
    "statement",
    "status",
    "criterion",
    "reported",
    "agreement",
    "original_criterion",
    "warning",
)


class Results(NamedTuple):
    cells: "DataFrame"
    verdicts: "DataFrame"


def _claims(path: Path) -> list[tuple[dict[str, str], dict[str, Any]]]:
    """Each claim's names, and its entry in the file."""
    if not path.is_file():
        raise LayerclaimsError(f"{path}: no such file. Run `pytest` in the project first.")
    try:
        content = json.loads(read_text(path))
        if content["format"] != outputs.FORMAT:
            raise LayerclaimsError(f"{path}: results of a later format. Upgrade layerclaims.")
        found = [
            ({"study": study, "claim": name}, claim)
            for study, entry in content["studies"].items()
            for name, claim in entry["claims"].items()
        ]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise LayerclaimsError(f"{path}: not a run's results. Run `pytest` again.") from error
    if not found:
        raise LayerclaimsError(f"{path}: that run gave no verdict. Mend it, and run it again.")
    return found


def _cells_beside(path: Path) -> list[dict[str, Any]]:
    """The cells of a results.json of release 0.1.0, which kept them only in cells.csv."""
    names = {"ci_low": "low", "ci_high": "high", "reported": "printed"}
    rows = csv.DictReader(io.StringIO(read_text(path.with_name("cells.csv")), newline=""))
    return [
        {names.get(key, key): text.removeprefix("'") for key, text in row.items() if text}
        for row in rows
    ]


def load_results(path: str | Path = ".") -> Results:
    """Load the cells and the verdicts of a pytest run as DataFrames.

    Parameters
    ----------
    path : A project's folder, for its latest run; or a run's `results.json`, or the folder that
        holds that file.

    Returns
    -------
    A named tuple of two DataFrames. `cells` has a row for each claim, model, layer and part, and
    `verdicts` has a row for each claim, cohort and part. The manual's page on the API lists their
    columns.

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
    import pandas as pd

    path = Path(path)
    if path.is_dir():
        here = path / "results.json"
        path = here if here.exists() else path / "reports" / "latest" / "results.json"
    claims = _claims(path)
    if all("cells" in claim for _, claim in claims):
        cells = [names | cell for names, claim in claims for cell in claim["cells"]]
    else:
        cells = _cells_beside(path)
    verdicts = [
        {**claim, **names}
        | {"robustness": claim["robustness"].get(verdict["cohort"], {}).get("word")}
        | verdict
        for names, claim in claims
        for verdict in claim["verdicts"]
    ]
    types = {"layer": "Int64", **dict.fromkeys(_NUMBERS, "float64")}
    frame = pd.DataFrame(cells, columns=_CELLS, dtype=object)
    texts = {name: "" for name in frame.columns if name not in types}
    return Results(
        frame.astype({"layer": "float64"}).astype(types).fillna(texts).infer_objects(),
        pd.DataFrame(verdicts, columns=[*_VERDICTS, *_CLAIM], dtype=object)
        .fillna("")
        .infer_objects(),
    )
