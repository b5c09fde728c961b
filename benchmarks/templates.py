"""The magnitude study on SmolLM2-360M, against a loop, a padded batch, nnsight and minicons."""

import dataclasses
import statistics

import torch
from common import ROOT, Loaded, empty_cache, relative_error, timed

from layerclaims import open_study

NAME = "HuggingFaceTB/SmolLM2-360M"
torch.set_grad_enabled(False)
study, loaded = open_study("scalar-variability", ROOT), Loaded(NAME, "target")
stimuli, model = study.kind.stimuli(), loaded.model


def ours():
    cache = loaded.extract(stimuli)
    return torch.from_numpy(cache.column([each.key for each in stimuli], "states", 0))


def loop():
    rows = []
    for each, target in zip(encoded, targets, strict=True):
        hidden = model(torch.tensor([each.ids]), output_hidden_states=True).hidden_states
        rows.append(torch.stack([layer[0, target] for layer in hidden]))
    return torch.stack(rows)


def pick(hidden):
    return torch.stack([layer[range(len(targets)), targets] for layer in hidden], dim=1)


def padded():
    return pick(model(**batch, output_hidden_states=True, use_cache=False).hidden_states)


def with_nnsight():
    from nnsight import NNsight

    traced = NNsight(model)

    def run():
        hidden = []
        with traced.trace(**batch, use_cache=False):
            for block in traced.layers:
                hidden.append(block.input.save())
            hidden.append(traced.norm.output.save())
        return pick(hidden)

    return run


def with_minicons():
    from minicons import cwe

    scorer = cwe.CWE(NAME, "cpu")
    scorer.model.float()
    scorer.tokenizer.padding_side = "right"
    texts = [scorer.tokenizer.bos_token + each.text for each in stimuli]
    return lambda: pick(scorer.encode_text(texts, layer="all")[1])


with empty_cache():
    encoded = loaded.tokens.encode(stimuli)
    ours()
    targets, length = [each.pools[0][0] for each in encoded], max(len(e.ids) for e in encoded)
    ids = torch.tensor([[*each.ids, *[-1] * (length - len(each.ids))] for each in encoded])
    batch = {"input_ids": ids.clamp(min=0), "attention_mask": (ids >= 0).long()}
    contenders = {"a loop": loop, "a padded batch": padded}
    for name, prepare in {"nnsight": with_nnsight, "minicons": with_minicons}.items():
        try:
            contenders[name] = prepare()
        except Exception as error:
            print(f"{name} does not run here: {error!r:.200}")
    plain = None
    for name, contender in contenders.items():
        # Ours runs on both sides of each peer, so that both meet the same load on the machine.
        before = [timed(ours)[0] for _ in range(2)]
        seconds, states = timed(contender)
        after = [timed(ours)[0] for _ in range(2)]
        plain = states if plain is None else plain
        own = statistics.median(before + after)
        error = relative_error(states, plain)
        print(
            f"{name}: {seconds:.1f} s, ours {own:.2f} s, ratio {seconds / own:.1f} (its error "
            f"{error:.0e})"
        )
    print(f"our error against the loop: {relative_error(ours(), plain):.0e}")

    for copies in (1, 10, 30):
        many = [
            dataclasses.replace(
                each, text=f"{n:02} {each.text}", span=(each.span[0] + 3, each.span[1] + 3)
            )
            for n in range(copies)
            for each in stimuli
        ]
        seconds, _ = timed(lambda many=many: loaded.extract(many))
        print(f"{len(many):,} stimuli: {1000 * seconds / len(many):.1f} ms each")
