"""Run the upgrade gate on STS-B, and check its scores against sentence-transformers."""

from common import LAYERCLAIMS, empty_cache, run
from scipy import stats
from sentence_transformers import SentenceTransformer

from layerclaims import open_study, pairs
from layerclaims.claims.verdicts.judging import judge

STUDY = "upgrade-gate"
CANDIDATE = "sentence-transformers/all-mpnet-base-v2"


def extract_on_stsb(folder):
    """Make the example project, give it STS-B in place of its own pairs, and extract it."""
    run([*LAYERCLAIMS, "init", ".", "--from", STUDY], cwd=folder)
    path = folder / f"preregistration/{STUDY}.toml"
    path.write_text(path.read_text().replace('file = "data/pairs.csv"', 'corpus = "stsb"'))
    run([*LAYERCLAIMS, "extract", STUDY], cwd=folder)
    return open_study(STUDY, folder)


def compare_with_sentence_transformers(model):
    table = pairs.table(model.study)
    peer = SentenceTransformer(model.id, device="cpu")
    first_vectors = peer.encode(table["first"].tolist())
    second_vectors = peer.encode(table["second"].tolist())
    for width in (first_vectors.shape[1], 128):
        similarities = peer.similarity_pairwise(first_vectors[:, :width], second_vectors[:, :width])
        theirs = stats.spearmanr(similarities, table["score"]).statistic
        ours = pairs.quality(model, width=width).value
        print(f"{model.label} at {width}: ours {ours:.6f}, sentence-transformers {theirs:.6f}")


def print_verdict_by_width(model):
    criterion = model.study.registration.claims["non-inferior"].criterion
    for width in (768, 256, 128, 64, 32):
        score = pairs.quality(model, width=width).value
        change = pairs.change_from_baseline(model, width=width)
        verdict = judge(criterion, change).verdict
        print(f"{width}: {score:.4f}, a change of {change.brief}, {verdict}")


with empty_cache() as folder:
    study = extract_on_stsb(folder)
    for model in study.selected:
        compare_with_sentence_transformers(model)
    print_verdict_by_width(study.model(CANDIDATE))
