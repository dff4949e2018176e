"""The ready-made models, and their public weights.

The reference logits are timm's and transformers', in float32 on a CPU. fixtures/pretrained.py
computes them, and records the versions that it used.
"""

import json
import math

import numpy as np
import pytest
import safetensors.torch
import torch
from safetensors.numpy import save_file

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import models
from tests.fixtures.pretrained import IMAGE, PATH, TOKENS, sampled
from tests.support.compiled import breaks, programs

REFERENCE = json.loads(PATH.read_text())
TINY = {"vocab_size": 23, "n_positions": 16, "n_embd": 8, "n_layer": 2, "n_head": 2}


def close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual.numpy(force=True), expected, atol=tolerance, rtol=0)


def tiny_gpt2(device="cpu"):
    """With weights large enough that its choices depend on the context."""
    model = models.GPT2(**TINY).eval()
    for parameter in model.parameters():
        nf.nn.init.normal_(parameter, std=0.7)
    return model.to(device)


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"])
def test_public_resnets_give_timms_logits(name, device):
    logits = models.from_pretrained(name).to(device)(nf.tensor(IMAGE, device=device))
    np.testing.assert_allclose(sampled(logits), REFERENCE[name], atol=1e-3, rtol=0)


def test_public_gpt2_gives_transformers_logits_and_text(device):
    name, tokens = "distilbert/distilgpt2", nf.tensor(TOKENS, device=device)
    model = models.from_pretrained(name).to(device)
    np.testing.assert_allclose(sampled(model(tokens)), REFERENCE[name], atol=1e-3, rtol=0)
    assert model.generate(tokens, 8, temperature=0).tolist() == REFERENCE["greedy"]


def test_resnet_size_and_initialisation():
    model = models.resnet34(zero_init_residual=True)
    assert sum(p.numel() for p in model.parameters()) == 21_797_672
    spread = model.layer3[0].conv1.weight.std().item()
    assert spread == pytest.approx(math.sqrt(2 / (256 * 9)), rel=0.01)
    assert not model.layer1[0].bn2.weight.any() and model.layer1[0].bn1.weight.all()
    with pytest.raises(NotImplementedError, match="from_pretrained"):
        models.resnet18(weights="IMAGENET1K_V1")


def test_classifier_ignores_padding(device):
    model = models.LSTMClassifier(11, 3, 4, 5, num_layers=2, bidirectional=True).to(device)
    tokens, lengths = nf.randint(11, (3, 6), device=device), [6, 2, 4]
    alone = nf.cat([model(row[None, :n]) for row, n in zip(tokens, lengths)])
    close(model(tokens, lengths), alone.numpy(force=True))


def test_gpt2_learns_in_a_compiled_step(device):
    model = models.GPT2(**TINY, dropout=0.0).to(device)
    optimizer = nf.optim.Adam(model.parameters(), lr=0.03)
    tokens = nf.arange(12, device=device).unsqueeze(0)

    @nf.compile
    def step():
        optimizer.zero_grad()
        loss = F.cross_entropy(model(tokens[:, :-1])[0], tokens[0, 1:])
        loss.backward()
        optimizer.step()
        return loss

    losses = [step().item() for _ in range(100)]
    assert losses[0] == pytest.approx(math.log(23), abs=0.1)
    assert nf.equal(model.generate(tokens[:, :2], 10, temperature=0), tokens)
    assert model.training and model.lm_head.weight is model.transformer.wte.weight


def test_cache_gives_the_same_logits(device):
    model, tokens = tiny_gpt2(device), nf.randint(23, (2, 9), device=device)
    cache = model.new_cache(2, 9)
    with nf.no_grad():
        pieces = [model(piece, cache) for piece in tokens.split([4, 1, 1, 3], 1)]
        close(nf.cat(pieces, 1), model(tokens).numpy(force=True), 1e-4)
        with pytest.raises(IndexError):
            model(tokens[:, :1], cache).tolist()


def test_greedy_generation_is_one_program(device, monkeypatch):
    model, tokens = tiny_gpt2(device), nf.randint(23, (3, 4), device=device)
    expected = tokens
    for _ in range(13):
        expected = nf.cat([expected, model(expected)[:, -1:].argmax(2)], 1)
    steps, compile = [], nf.compile
    monkeypatch.setattr(
        nf, "compile", lambda f, **how: steps.append(compile(f, **how)) or steps[-1]
    )
    assert nf.equal(model.generate(tokens, 13, temperature=0), expected)
    assert (len(programs(steps[0])), breaks(steps[0])) == (1, [])
    assert nf.equal(model.generate(tokens, 13, top_k=1), expected)


def test_sampling_follows_the_temperature_and_top_k(device):
    model, prompt = tiny_gpt2(device), nf.tensor([[1, 2]], device=device)
    best, tokens = model(prompt)[0, -1].topk(3)
    drawn = model.generate(prompt.expand(4000, 2), 1, temperature=2.0, top_k=3)[:, 2:]
    close((drawn == tokens).float().mean(0), (best / 2).softmax(0).numpy(force=True), 0.03)

    def sample(seed, **options):
        generator = nf.Generator(device).manual_seed(seed)
        return model.generate(prompt, 12, temperature=3, generator=generator, **options).tolist()

    state = nf.get_rng_state()
    assert sample(1) == sample(1, compile=False) != sample(2)
    assert nf.equal(state, nf.get_rng_state())


@pytest.mark.parametrize(
    "shape, options, message",
    [
        ((1, 4), {"max_new_tokens": 14}, "16 positions"),
        ((4,), {}, r"\(batch, steps\)"),
        ((1, 0), {}, "1 to 16 steps"),
        ((1, 4), {"temperature": -1}, "temperature"),
        ((1, 4), {"top_k": 0}, "top_k"),
    ],
)
def test_generate_refuses(shape, options, message):
    with pytest.raises(ValueError, match=message):
        tiny_gpt2().generate(nf.zeros(shape, dtype=nf.int64), **{"max_new_tokens": 2} | options)


def write_folder(folder, weights, **config):
    (folder / "config.json").write_text(json.dumps(config))
    save_file({key: x.numpy().copy() for key, x in weights.items()}, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize("part", ["", "transformer"])
def test_folder_with_or_without_the_prefix(tmp_path, part):
    model, tokens = tiny_gpt2(), nf.randint(23, (2, 5))
    write_folder(tmp_path, model.get_submodule(part).state_dict(), model_type="gpt2", **TINY)
    loaded = models.from_pretrained(str(tmp_path))
    assert nf.equal(loaded(tokens), model(tokens))
    assert models.from_pretrained(tmp_path, num_classes=3)(tokens).shape == (2, 5, 3)


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_sharded_weights_from_a_folder_or_the_hub(name, tmp_path, monkeypatch):
    model, tokens = tiny_gpt2(), nf.randint(23, (2, 5))
    state = {key: torch.tensor(x.tolist()) for key, x in model.state_dict().items()}
    files = {key: f"part-{i % 2}" for i, key in enumerate(state)}
    write = torch.save if name.endswith(".bin") else safetensors.torch.save_file
    for part in set(files.values()):
        write({key: x for key, x in state.items() if files[key] == part}, tmp_path / part)
    (tmp_path / f"{name}.index.json").write_text(json.dumps({"weight_map": files}))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2", **TINY}))
    (snapshot := tmp_path / "snapshot").mkdir()

    def download(repository, file, revision):
        (snapshot / file).symlink_to((tmp_path / file).resolve(strict=True))
        return snapshot / file

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    for source in tmp_path, "owner/model":
        assert nf.equal(models.from_pretrained(source)(tokens), model(tokens))


@pytest.mark.parametrize("place", ["", "resid", "embd", "attn"])
def test_each_dropout_rate_of_the_config_counts(place, tmp_path):
    rates = {f"{each}_pdrop": 0.5 * (each == place) for each in ("resid", "embd", "attn")}
    write_folder(tmp_path, tiny_gpt2().state_dict(), model_type="gpt2", **TINY, **rates)
    model, tokens = models.from_pretrained(tmp_path).train(), nf.randint(23, (2, 5))
    assert nf.equal(model(tokens), model(tokens)) == (not place)


def test_a_new_head_keeps_the_rest(tmp_path):
    model = models.resnet18(7)
    write_folder(tmp_path, model.state_dict(), architecture="resnet18", num_classes=7)
    loaded = models.from_pretrained(tmp_path, num_classes=2)
    assert not any(module.training for module in loaded.modules())
    assert nf.equal(loaded.layer4[1].conv2.weight, model.layer4[1].conv2.weight)
    assert loaded(nf.randn(1, 3, 32, 32)).shape == (1, 2)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"model_type": "bert"}, "gives bert .* nnframe has gpt2, resnet18"),
        ({"architecture": "resnet18"}, "no matrix fc.weight"),
        ({"n_layer": 10**9}, "n_layer is 1000000000, but the weights have 2"),
        ({"n_head": 3}, "must divide"),
        ({"n_head": "two"}, "n_head must be an integer"),
        ({"resid_pdrop": None}, "resid_pdrop"),
        ({"activation_function": "relu"}, "activation_function is 'relu'"),
    ],
)
def test_bad_config(tmp_path, change, message):
    write_folder(tmp_path, tiny_gpt2().state_dict(), **{"model_type": "gpt2"} | TINY | change)
    with pytest.raises(ValueError, match=message):
        models.from_pretrained(tmp_path)


def test_missing_and_damaged_files(tmp_path):
    for source, message in [(tmp_path / "nowhere", "no folder"), (tmp_path, "no config.json")]:
        with pytest.raises(FileNotFoundError, match=message):
            models.from_pretrained(source)
    for text, message in [("{", "not valid JSON"), ("[]", "JSON object")]:
        (tmp_path / "config.json").write_text(text)
        with pytest.raises(ValueError, match=message):
            models.from_pretrained(tmp_path)
    weights = tiny_gpt2().state_dict()
    del weights["transformer.ln_f.bias"]
    write_folder(tmp_path, weights, model_type="gpt2", **TINY)
    with pytest.raises(ValueError, match=r"Missing key\(s\): ln_f.bias"):
        models.from_pretrained(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match=r"no model\.safetensors"):
        models.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: models.resnet18(True), "num_classes must be an integer"),  # once `pretrained`
        (lambda: models.MLP([4]), "the input's and the output's"),
        (lambda: models.ConvNet((28, 28)), r"\(colors, height, width\)"),
        (lambda: models.LSTMLanguageModel(5, 2, 3)(nf.tensor([1, 2, 3])), "must have 2 dims"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(ValueError, match=words):
        mistake()
