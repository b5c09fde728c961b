"""The committed fixtures against the real models, so that a stale or invented one cannot pass."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

torch = pytest.importorskip("torch")

import transformers  # noqa: E402
from support import PAIRS, ROOT, Project, needs_mirror, quiet  # noqa: E402

from layerclaims import magnitudes, open_study, pairs  # noqa: E402
from layerclaims._progress import Reporter  # noqa: E402
from layerclaims.claims.evidence import fixtures  # noqa: E402
from layerclaims.claims.pipeline.extracting import Hardware  # noqa: E402
from layerclaims.cli import extracting  # noqa: E402
from layerclaims.datasets.states import Stimulus  # noqa: E402
from layerclaims.errors import StaleEvidence  # noqa: E402
from layerclaims.models.extraction import ExtractionJob  # noqa: E402
from layerclaims.models.loader import ModelLoader  # noqa: E402
from layerclaims.models.loading import Checkpoint  # noqa: E402
from layerclaims.models.sources import Source  # noqa: E402
from layerclaims.projects import scaffold  # noqa: E402
from layerclaims.projects.locking import lock  # noqa: E402
from layerclaims.stats import geometry  # noqa: E402

pytestmark = [pytest.mark.hub, pytest.mark.usefixtures("cache")]


@pytest.mark.parametrize(
    ("template", "study", "name"),
    [
        ("scalar-variability", "scalar-variability", "HuggingFaceTB/SmolLM2-135M-Instruct"),
        ("starter", "durations", "distilbert/distilgpt2"),
    ],
)
def test_a_new_extraction_matches_the_committed_fixture(tmp_path, template, study, name):
    scaffold.init(tmp_path, template, quiet())
    committed = open_study(study, tmp_path).model(name)
    old = magnitudes.states(committed)
    committed.extracted.path.unlink()
    extracting.extract(open_study(study, tmp_path), [name], None, {}, Hardware(), quiet())
    fresh = open_study(study, tmp_path).model(name)
    # Coordinates are fixed only up to a rotation, so compare inner products and spreads.
    for before, after in zip(old, magnitudes.states(fresh), strict=True):
        gram, expected = (np.concatenate(x) @ np.concatenate(x).T for x in (after, before))
        assert_allclose(gram, expected, atol=1e-4 * expected.max())
    assert_allclose(magnitudes.dispersion(fresh), magnitudes.dispersion(committed), rtol=1e-3)


@pytest.mark.parametrize("prompt", [None, "<|endoftext|>"])
def test_a_decoder_gets_one_start_token_which_its_mean_leaves_out(tmp_path, prompt):
    project = Project(tmp_path, PAIRS)
    name = "distilbert/distilgpt2"
    project.write_pairs(np.arange(6))
    extracting.extract(project.study, [name], None, {"prompt": prompt}, Hardware(), quiet())
    ids = transformers.AutoTokenizer.from_pretrained(name).encode("<|endoftext|>first 000")
    hidden = transformers.AutoModel.from_pretrained(name)(torch.tensor([ids])).last_hidden_state
    first_vector = pairs.vectors(project.study.model(name))[0, 0]
    assert_allclose(first_vector, hidden[0, 1:].mean(0).detach(), rtol=1e-3, atol=1e-4)


def test_a_lock_pins_the_commit_and_a_fixture_of_another_is_stale(tmp_path):
    scaffold.init(tmp_path, "starter", quiet())
    study = open_study("durations", tmp_path)
    lock(study, None)
    (model,) = study.selected
    provenance = model.fixture().provenance
    assert study.pinned(model.id) == provenance.revision
    moved = provenance.model_copy(update={"revision": "2" * 40})
    fixtures.write(model.extracted.path, moved, model.arrays())
    with pytest.raises(StaleEvidence, match=f"the lock pins {provenance.revision}"):
        open_study("durations", tmp_path).selected[0].fixture()


def test_a_revision_gets_its_own_fixture(tmp_path):
    scaffold.init(tmp_path, "starter", quiet())
    study = open_study("durations", tmp_path)
    revision = study.selected[0].fixture().provenance.revision
    name = f"distilbert/distilgpt2@{revision}"
    extracting.extract(study, [name], None, {}, Hardware(), quiet())
    assert open_study("durations", tmp_path).model(name).fixture().provenance.revision == revision


@pytest.mark.long
@needs_mirror
def test_mxbai_encodes_a_few_dozen_pairs_as_its_fixture_has_them():
    study = open_study("embedding-geometry", ROOT)
    model = study.cohort("post")[0]
    for name, chosen in (("stsb", slice(0, None, 60)), ("contradiction", slice(0, None, 40))):
        texts = [text for pair in study.kind.pairs(name)[chosen] for text in pair[:2]]
        job = ExtractionJob(
            ModelLoader(Checkpoint(Source(model.id, model.spec.revision))),
            "mean",
            None,
            Reporter(name, quiet()),
        )
        extraction = job.extract([Stimulus(text, None, text) for text in texts])
        for pooling in reversed(extraction.states.poolings):  # ending on the registered one
            states = extraction.states.read(np.arange(len(texts)), pooling, slice(None))
            cosines = geometry.cosine(states[::2], states[1::2])
            assert_allclose(
                cosines.T, pairs.cosines(model, name, pooling, "hash")[:, chosen], atol=2e-5
            )
        stored = np.concatenate(pairs.vectors(model, name, order="hash")[chosen])
        assert_allclose(states[:, -1], stored, rtol=1e-3, atol=1e-4)
