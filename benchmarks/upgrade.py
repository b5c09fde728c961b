"""The upgrade gate on STS-B, with its scores checked against sentence-transformers."""

from common import LAYERCLAIMS, empty_cache, run
from scipy import stats
from sentence_transformers import SentenceTransformer

from layerclaims import open_study, pairs
from layerclaims.claims.verdicts.judging import judge

with empty_cache() as folder:
    run([*LAYERCLAIMS, "init", ".", "--from", "upgrade-gate"], cwd=folder)
    path = folder / "preregistration/upgrade-gate.toml"
    path.write_text(path.read_text().replace('file = "data/pairs.csv"', 'corpus = "stsb"'))
    run([*LAYERCLAIMS, "extract", "upgrade-gate"], cwd=folder)
    study = open_study("upgrade-gate", folder)
    table = pairs.table(study)
    first, second, scores = table["first"], table["second"], table["score"]
    for model in study.selected:
        peer = SentenceTransformer(model.id, device="cpu")
        texts = sorted({*first, *second})
        vectors = dict(zip(texts, peer.encode(texts), strict=True))
        for width in (vectors[texts[0]].size, 128):
            left, right = ([vectors[text][:width] for text in side] for side in (first, second))
            theirs = stats.spearmanr(peer.similarity_pairwise(left, right), scores).statistic
            ours = pairs.quality(model, width=width).value
            print(f"{model.label} at {width}: ours {ours:.6f}, sentence-transformers {theirs:.6f}")
    candidate = study.model("sentence-transformers/all-mpnet-base-v2")
    criterion = study.registration.claims["non-inferior"].criterion
    for width in (768, 256, 128, 64, 32):
        score = pairs.quality(candidate, width=width).value
        change = pairs.change_from_baseline(candidate, width=width)
        print(
            f"{width}: {score:.4f}, a change of {change.brief}, {judge(criterion, change).verdict}"
        )
