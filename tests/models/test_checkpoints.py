"""Checkpoints as people save them: each is right, undefined, or refused with its real cause."""

import json
import os
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

torch = pytest.importorskip("torch")

import peft  # noqa: E402
import tiny_models  # noqa: E402
import transformers  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402
from support import PAIRS, Project, extract, layerclaims, quiet  # noqa: E402

from layerclaims import (  # noqa: E402
    Defect,
    LayerclaimsError,
    _progress,
    pairs,
)
from layerclaims.claims.pipeline.extracting import Hardware  # noqa: E402
from layerclaims.errors import StaleEvidence  # noqa: E402
from layerclaims.models import devices, tuning  # noqa: E402
from layerclaims.models.sources import Source  # noqa: E402

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture
def study(tmp_path):
    project = Project(tmp_path, PAIRS)
    project.write_pairs(np.arange(6))
    return project


@torch.no_grad()
def assert_gives(project, model, last_layer=lambda output: output.hidden_states[-1]):
    """Check that the fixture's first vector is this model's mean state over the same text."""
    ids = tiny_models.tokenizer()("<s>first 000", return_tensors="pt")["input_ids"]
    output = model.eval()(ids, attention_mask=torch.ones_like(ids), output_hidden_states=True)
    expected = last_layer(output)[0, 1:].mean(0)  # The mean leaves out the start token.
    assert_allclose(pairs.vectors(project.study.model("a"))[0, 0], expected, atol=2e-3)


def edit_json(path, **keys):
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


@pytest.mark.parametrize("beside", [True, False])
@pytest.mark.parametrize(("task", "room"), [("CAUSAL_LM", None), ("CAUSAL_LM", 50_000), (None, 9)])
def test_a_lora_adapter_is_applied_and_is_part_of_the_identity(study, beside, task, room):
    base = study.root / ("a" if beside else "base")
    loader = transformers.AutoModelForCausalLM if task else transformers.AutoModel

    def save_base(seed):
        loader.from_config(tiny_models.model("llama", seed).config).save_pretrained(base)
        tiny_models.tokenizer().save_pretrained(base)

    save_base(0)
    config = peft.LoraConfig(
        task_type=task, target_modules=["v_proj"], init_lora_weights=False, lora_alpha=200
    )
    adapted = peft.get_peft_model(loader.from_pretrained(base), config)
    adapted.save_pretrained(study.root / "a")
    output = extract(study, "a", hardware=Hardware(max_memory=room))
    assert ("offloaded" in output) == bool(room)
    assert_gives(study, adapted)
    save_base(1)
    with pytest.raises(StaleEvidence, match=f"{base.name} have changed"):
        study.study.model("a").fixture()


def test_an_adapter_whose_base_is_gone_or_that_adds_tokens_is_refused_by_name(study):
    base = transformers.AutoModelForCausalLM.from_config(tiny_models.model("llama").config)
    base.save_pretrained(study.root / "base")
    tiny_models.tokenizer().save_pretrained(study.root / "base")
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    peft.get_peft_model(base, config).save_pretrained(study.root / "a")
    edit_json(study.root / "a/adapter_config.json", base_model_name_or_path="base")
    with pytest.raises(LayerclaimsError, match="adds virtual tokens"):
        extract(study, "a")
    edit_json(study.root / "a/adapter_config.json", base_model_name_or_path="/gone/for/good")
    with pytest.raises(LayerclaimsError, match="PEFT adapter of '/gone/for/good'"):
        extract(study, "a")


@pytest.mark.parametrize("saved_by", ["T5EncoderModel", "DPRContextEncoder", "DPRQuestionEncoder"])
def test_an_encoder_that_was_saved_by_itself_gives_its_own_states(study, saved_by):
    loader = getattr(transformers, saved_by)
    shape = tiny_models.SHAPES["t5" if "T5" in saved_by else "bert"]
    model = loader(loader.config_class(vocab_size=50, **shape))
    model.save_pretrained(study.root / "a")
    tiny_models.tokenizer().save_pretrained(study.root / "a")
    extract(study, "a")
    assert_gives(study, model)


@pytest.mark.parametrize("kind", ["bert", "gpt2", "llama"])
def test_a_folder_without_its_tokenizer_is_refused(study, kind):
    tiny_models.model(kind).save_pretrained(study.root / "a")
    with pytest.raises(LayerclaimsError, match="has no tokenizer files"):
        extract(study, "a")


def test_many_unknown_tokens_are_a_defect(study):
    tiny_models.save(study.root / "a", "gpt2")
    assert "are unknown" not in extract(study, "a")
    study.edit("first", "ПЕРВЫЙ", study.root / "pairs.csv")
    assert "of the tokens of a are unknown" in extract(study, "a")
    with pytest.raises(Defect, match=r"max_unknown is 0.02"):
        pairs.mean_cosine(study.study.model("a"))
    study.edit("min_pairs", "max_unknown = 0.5\nmin_pairs")
    assert np.isfinite(pairs.mean_cosine(study.study.model("a")).value).all()


def test_a_text_that_is_cut_has_no_last_token(study):
    tiny_models.save(study.root / "a", "gpt2")
    study.extend("[extraction]\nmax_tokens = 10")
    extract(study, "a")
    with pytest.raises(Defect, match="6 texts were cut"):
        pairs.cosines(study.study.model("a"), view="last")
    study.extend('pooling = "last"')
    with pytest.raises(LayerclaimsError, match=r"pairs.csv: row 2 is over 10 tokens"):
        extract(study, "a")


def test_a_rule_that_transformers_drops_from_tokenizer_json_is_remarked_on(study):
    folder = study.root / "a"
    tiny_models.model("gpt2", vocab_size=300).save_pretrained(folder)
    trained = transformers.GPT2Tokenizer().train_new_from_iterator(
        ["first 000 second 001"] * 9, 290
    )
    trained.save_pretrained(folder)
    assert "tokenizer.json" not in extract(study, "a")
    digits = {"type": "Digits", "individual_digits": True}
    rules = [digits, json.loads((folder / "tokenizer.json").read_text())["pre_tokenizer"]]
    edit_json(folder / "tokenizer.json", pre_tokenizer={"type": "Sequence", "pretokenizers": rules})
    assert "otherwise than the model's tokenizer.json says" in extract(study, "a")


def test_a_token_that_runs_past_the_target_is_a_defect_and_is_shown(tmp_path):
    project = Project(tmp_path)
    project.edit("there are {N}", "there are {N}.")
    tiny_models.model("gpt2", vocab_size=50).save_pretrained(tmp_path / "a")
    tokenizer = tiny_models.tokenizer()
    tokenizer.add_tokens(["5.", "."])
    tokenizer.save_pretrained(tmp_path / "a")
    assert "Undefined: a has a token that runs past the target" in extract(project, "a")
    (tmp_path / "a/model.safetensors").unlink()
    project.edit("[1, 2, 5, 10, 20, 50, 100]", '{ 1 = 1, 2 = 2, 5 = 5, "七" = 7 }')
    listing = layerclaims("stimuli", "tiny", "--model", "a", "--tokens", cwd=tmp_path)
    lines = listing.stdout.splitlines()
    stimuli_of_5 = [json.loads(line) for line in lines[6:9]]  # the third value, in each template
    tokens_read = [stimulus["tokens"][stimulus["read"][0]] for stimulus in stimuli_of_5]
    assert tokens_read == ["5", "5.", "5"]
    assert "lacks the target" in json.loads(lines[-1])["refused"]


def test_weights_in_fp8_are_recorded_and_flagged(study):
    stored = f"{tiny_models.save(study.root / 'a', 'llama')}/model.safetensors"
    narrow = {name: weight.to(torch.float8_e4m3fn) for name, weight in load_file(stored).items()}
    save_file(narrow, stored, {"format": "pt"})
    assert "its weights are quantised (F8_E4M3)" in extract(study, "a")
    assert study.study.model("a").fixture().provenance.quantised == "F8_E4M3"


def test_a_missing_package_is_named(study):
    tiny_models.save(study.root / "a", "llama")
    edit_json(
        study.root / "a/config.json",
        quantization_config={"quant_method": "bitsandbytes", "load_in_8bit": True},
    )
    with pytest.raises(LayerclaimsError, match=r"not installed: .*bitsandbytes") as raised:
        extract(study, "a")
    assert "login" not in str(raised.value)


def test_offline_weights_that_the_cache_lacks_are_refused_with_that_cause(
    study, tmp_path, monkeypatch
):
    snapshot = tmp_path / "hub/models--org--m/snapshots" / ("1" * 40)
    tiny_models.save(snapshot, "llama")
    (snapshot / "model.safetensors").unlink()
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    done = layerclaims(
        "extract", "tiny", "--model", f"org/m@{'1' * 40}", cwd=study.root, check=False
    )
    assert "is not all in the cache, and HF_HUB_OFFLINE" in done.stderr


def test_a_last_block_is_read_before_its_projection(study):
    config = transformers.OPTConfig(
        vocab_size=50,
        word_embed_proj_dim=16,
        ffn_dim=8,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
    )
    model = transformers.OPTModel(config)
    model.save_pretrained(study.root / "a")
    tiny_models.tokenizer().save_pretrained(study.root / "a")
    assert "before its projection" in extract(study, "a")
    model.decoder.project_out = None
    assert_gives(study, model, lambda output: output.last_hidden_state)


def test_a_fixture_past_the_limit_is_refused_before_the_weights_load(tmp_path):
    project = Project(tmp_path)
    project.edit("[1, 2, 5, 10, 20, 50, 100]", str(list(range(1, 10_001))))
    transformers.GPT2Config().save_pretrained(tmp_path / "a")
    with pytest.raises(LayerclaimsError, match=r"would take 1,1\d\d MB.*within-value"):
        extract(project, "a")


def test_inputs_go_where_the_model_is_and_only_its_own_gpu_is_asked(monkeypatch):
    assert devices.of_inputs(tiny_models.model("gpt2")) == torch.device("cpu")
    asked = []

    def free_and_total_memory(device):
        asked.append(device)
        return 100, 200

    monkeypatch.setattr(torch.cuda, "mem_get_info", free_and_total_memory)
    gpu = torch.device("cuda", 3)
    placement = devices.placement(Source("a"), 90, gpu, "scratch", print)
    assert placement["max_memory"].keys() == {3, "cpu"}
    assert asked == [gpu]


def test_no_time_is_promised_until_a_job_has_got_going():
    assert _progress._progress_line(0.02, 6) == "2% done"
    assert _progress._progress_line(0.02, 120) == "2% done, and about 98 minutes to go"


def test_a_log_gets_a_line_now_and_then(monkeypatch):
    clock = iter([0, 10, 40, 50, 80])
    monkeypatch.setattr(_progress, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    console = quiet()
    with _progress.Reporter("a", console).counting(4) as advance:
        for _ in range(4):
            advance(1)
    assert console.file.getvalue().split("\n")[:2] == [
        "a: 25% done, and about 30 seconds to go",
        "a: 50% done, and about 40 seconds to go",
    ]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN here")
@pytest.mark.parametrize("kind", ["bert", "llama"])
def test_the_other_kernel_gives_the_same_states_and_is_recorded(study, monkeypatch, kind):
    monkeypatch.setattr(tuning.Tuning, "of", lambda *_: tuning.Tuning(512, one_dnn=True))
    tiny_models.save(study.root / "a", kind)
    tiny_models.tokenizer().save_pretrained(study.root / "a")
    assert "given up" not in extract(study, "a")
    assert study.study.model("a").fixture().provenance.kernel == "oneDNN"
    assert_gives(study, tiny_models.model(kind))


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/", "memory/memory.limit_in_bytes")],
)
def test_the_weights_get_no_more_than_a_cgroup_allows(tmp_path, monkeypatch, line, file):
    limit = devices.psutil.Process().memory_info().rss + 10**9
    contents = {"own": f"1:cpu:/\n{line}\n", "job/step/memory.max": "max", file: limit}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    monkeypatch.setattr(devices, "_MEMBERSHIP", tmp_path / "own")
    monkeypatch.setattr(devices, "_CGROUPS", tmp_path)
    placement = devices.placement(Source("a"), 10**9, torch.device("cpu"), tmp_path, print)
    # The limit leaves 1 GB free, of which the weights may take 80%.
    assert placement["max_memory"]["cpu"] == pytest.approx(0.8e9, rel=0.05)


def test_a_model_that_fails_is_freed_before_the_next_is_loaded(study, monkeypatch):
    load = transformers.AutoModel.from_pretrained
    loaded = []  # a weak reference to each model
    alive = []  # at each load, whether the earlier models are still in memory

    def failing(*arguments, **options):
        alive.extend(reference() is not None for reference in loaded)
        model, _ = load(*arguments, **options)
        model.itself = [model]  # as hooks make such a cycle
        loaded.append(weakref.ref(model))
        raise RuntimeError("it fails")

    folders = [tiny_models.save(study.root / name, "gpt2") for name in "ab"]
    monkeypatch.setattr(transformers.AutoModel, "from_pretrained", failing)
    with pytest.raises(LayerclaimsError, match="2 of 2 models failed"):
        extract(study, *folders)
    assert alive == [False]


def test_no_kernel_from_the_hub_runs_unless_it_is_asked_for(study, monkeypatch):
    asked = []
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    monkeypatch.setattr(
        transformers.PreTrainedModel, "set_use_kernels", lambda _, on, *a, **k: asked.append(on)
    )
    extract(study, tiny_models.save(study.root / "a", "llama"))
    assert asked
    assert not any(asked)
    assert "USE_HUB_KERNELS" not in os.environ
    edit_json(study.root / "a/config.json", attn_implementation="someone/attention")
    with pytest.raises(LayerclaimsError, match="attn_implementation on the Hub, which is code"):
        extract(study, "a")


def test_line_ends_and_the_files_that_macos_adds_change_nothing(study):
    extract(study, tiny_models.save(study.root / "a", "gpt2"))
    for path in (study.root / "a").glob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    for path in [*study.root.glob("a/*"), *study.root.glob("fixtures/*/*")]:
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
    status = layerclaims("status", cwd=study.root).stdout
    assert "present  a:" in status
    assert "._" not in status
    digest = layerclaims("digest", "a", cwd=study.root).stdout.strip()
    assert digest == study.study.model("a").fixture().provenance.revision
