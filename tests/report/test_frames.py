import json

import numpy as np
import pandas as pd
import pytest
from support import planted

from layerclaims import LayerclaimsError, load_results


def test_cells_and_verdicts_have_types_and_the_planted_values(project):
    project.add("c", planted(-0.5))
    project.study.model("b").extracted.path.unlink()
    project.run()
    cells, verdicts = load_results(project.root)
    grows = cells.query("claim == 'grows' and layer == 2").set_index("model")
    assert grows["value"].to_dict() == pytest.approx({"a": 0.5, "c": -0.5}, abs=0.03)
    assert grows["verdict"].to_dict() == {"a": "supported", "c": "not supported"}
    assert (grows["low"] < grows["high"]).all()
    missing = cells[cells["model"] == "b"]
    assert missing[["layer", "value"]].isna().all(axis=None)
    assert missing["note"].str.contains("layerclaims extract").all()
    assert (cells["layer"].dtype, cells["pvalue"].dtype) == ("Int64", np.float64)
    assert verdicts[["claim", "cohort", "verdict", "statement"]].to_numpy().tolist() == [
        ["grows", "tiny", "not evaluated", "Variability grows."],
        ["falls", "tiny", "not evaluated", "Variability falls."],
    ]
    for path in (project.latest, project.latest / "results.json"):
        pd.testing.assert_frame_equal(load_results(path).cells, cells)


def test_names_that_look_like_numbers_or_formulas_stay_as_written(project):
    project.edit('"a", "b", "c"', '"007", "NA", "=1"')
    for name in ("007", "NA", "=1"):
        project.add(name, planted(1))
    project.run()
    assert set(load_results().cells["model"]) == {"007", "NA", "=1"}


def test_results_that_hold_no_cells_take_them_from_the_file_beside(recorded):
    expected, content = load_results().cells, recorded.results()
    for claim in content["studies"]["tiny"]["claims"].values():
        del claim["cells"]
    (recorded.latest / "results.json").write_text(json.dumps(content))
    shared = ["study", "claim", "model", "layer", "part", "value", "low", "high", "verdict"]
    pd.testing.assert_frame_equal(load_results().cells[shared], expected[shared])


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "no such file. Run `pytest`"), ("[]", "not a run's"), ('{"format": 9}', "Upgrade")],
)
def test_no_results(tmp_path, content, message):
    if content:
        (tmp_path / "results.json").write_text(content)
    with pytest.raises(LayerclaimsError, match=message):
        load_results(tmp_path)
