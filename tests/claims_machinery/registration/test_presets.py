import pytest
from support import TEMPLATES, Project

from layerclaims import LayerclaimsError

HEAD = TEMPLATES.partition("[claims.")[0]
WRITTEN_OUT = """
[claims.one]
statement = "One."
status = "post hoc"
layers = "all"
criterion = { below = 1 }
settings = { a = 1, b = 3 }
holds = { layers = "majority", models = 2 }
"""
SHARED = """
[presets.ours]
status = "registered"
layers = "all"
criterion = { above = 0, interval = true }
settings = { a = 1, b = 2 }
holds = { layers = "majority" }

[presets.later]
status = "post hoc"

[claims.one]
statement = "One."
preset = ["ours", "later"]
criterion = { below = 1 }
settings = { b = 3 }
holds = { models = 2 }
"""


def digest(folder, claims):
    """Digest the meaning of a study that has these tables of claims and presets."""
    return Project(folder, HEAD + claims).study.meaning().digest


def test_presets_have_the_digest_of_the_claims_written_out(tmp_path):
    assert digest(tmp_path, SHARED) == digest(tmp_path, WRITTEN_OUT)
    assert digest(tmp_path, SHARED.replace("a = 1", "a = 5")) != digest(tmp_path, WRITTEN_OUT)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"later"]', '"latter"]', r"claims.one.preset: unknown preset 'latter' \(did you mean"),
        ('["ours", "later"]', "3", "claims.one.preset: unknown preset '3'"),
        ('layers = "all"', 'layer = "all"', "presets.ours: unknown key 'layer'"),
        ('layers = "all"', 'preset = "later"', "presets.ours: unknown key 'preset'"),
        ('"post hoc"', '"posthoc"', "presets.later.status: must be 'registered'"),
        ("[presets.later]", "[presets]", "presets: write each as a table"),
    ],
)
def test_a_mistake_is_named_where_it_is_written(tmp_path, old, new, message):
    with pytest.raises(LayerclaimsError, match=f"tiny.toml: {message}"):
        digest(tmp_path, SHARED.replace(old, new))
