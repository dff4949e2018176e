"""Runs libraries end to end on PyTorch and under the launcher, and compares what they compute.

    python -m tests.ecosystem.libraries [NAME ...] [--device cuda]

The cases named `pretrained_*` download their models from Hugging Face. A GPU takes those in ON_GPU.
"""

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import nn

from tests.ecosystem.sweep import noise

TOLERANCE = 2e-4  # of each result's largest element
CASES = {}
ON_GPU = "fine_tuning generate trainer timm timm_resnet lightning".split()
device = "cpu"  # which `run_cases` sets


def case(function):
    CASES[function.__name__] = function
    return function


def data(name, *shape):
    return torch.from_numpy(noise(name, shape))


def seeded(model):
    """Give a model the same weights in both processes, whose generators differ."""
    with torch.no_grad():
        for name, p in model.named_parameters():
            p.copy_(0.1 * data(name, *p.shape) + (p.ndim == 1 and name.endswith("weight")))
    return model.to(device)


def tiny_llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
    return seeded(LlamaForCausalLM(LlamaConfig(vocab_size=50, num_hidden_layers=2, **sizes)))


TOKENS = torch.from_numpy(np.random.default_rng(0).integers(3, 50, (16, 12)))


def fit(model, loss_of, steps=8):
    optimizer, losses = torch.optim.AdamW(model.parameters(), 1e-2, eps=1e-4), []
    for _ in range(steps):
        optimizer.zero_grad()
        (loss := loss_of(model)).backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@case
def fine_tuning(folder):
    """These run in evaluation mode, as dropout would draw different masks."""
    import transformers as hf

    tokens = TOKENS.to(device)
    text = {"input_ids": tokens, "attention_mask": (tokens > 6).long(), "labels": tokens}
    images = {"pixel_values": data("x", 16, 3, 8, 8).to(device), "labels": tokens[:, 0] % 2}
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 50}
    sizes |= {"intermediate_size": 48}
    t5 = hf.T5Config(d_kv=8, d_ff=48, decoder_start_token_id=0, **sizes)
    runs = [
        (hf.BertForMaskedLM(hf.BertConfig(**sizes)), text),
        (hf.GPT2LMHeadModel(hf.GPT2Config(**sizes)), text),
        (hf.T5ForConditionalGeneration(t5), text),
        (hf.ViTForImageClassification(hf.ViTConfig(image_size=8, patch_size=4, **sizes)), images),
    ]
    return [fit(seeded(model).eval(), lambda m, x=inputs: m(**x).loss) for model, inputs in runs]


@case
def generate(folder):
    model, prompt = tiny_llama().eval(), TOKENS[:2, :4].to(device)
    model.save_pretrained(folder)
    model = type(model).from_pretrained(folder).to(device)
    assert model.generate(prompt, max_length=8, do_sample=True, top_p=0.9).shape[0] == 2
    options = {}, {"num_beams": 3}, {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2}
    options += ({"cache_implementation": "static"},)
    return [model.generate(prompt, max_length=14, **each) for each in options]


@case
def trainer(folder):
    from transformers import Trainer, TrainingArguments

    rows = [{"input_ids": row, "labels": row} for row in TOKENS]
    options = {"max_steps": 12, "save_steps": 8, "logging_steps": 1, "learning_rate": 1e-2}
    options |= {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 2}
    options |= {"gradient_checkpointing": True, "disable_tqdm": True, "report_to": []}
    options |= {"use_cpu": device == "cpu"}
    results = []
    for checkpoint in (None, f"{folder}/checkpoint-8"):
        run = Trainer(tiny_llama(), TrainingArguments(folder, **options), train_dataset=rows)
        run.train(resume_from_checkpoint=checkpoint)
        results.append([x["loss"] for x in run.state.log_history if "loss" in x])
    return [*results, run.evaluate(rows)["eval_loss"], run.predict(rows).predictions]


@case
def peft(folder):
    from peft import IA3Config, LoraConfig, PeftModel, get_peft_model

    results = []
    for config in (LoraConfig(r=2), LoraConfig(r=2, use_dora=True), IA3Config()):
        model = seeded(get_peft_model(tiny_llama(), config))
        results.append(fit(model, lambda model: model(TOKENS, labels=TOKENS).loss))
        model.save_pretrained(folder)
        results.append(PeftModel.from_pretrained(tiny_llama(), folder)(TOKENS).logits)
        results.append(model.merge_and_unload()(TOKENS).logits)
    return results


@case
def timm(folder):
    import timm.optim
    import timm.utils

    results = []
    for name in "sgd sgdw adamw nadamw lamb adabelief adan adopt lion".split():
        # Lion steps by a gradient's sign, which rounding flips in a few of float32's.
        dtype = torch.float64 if name == "lion" else torch.float32
        x = data("x", 4, 3, 32, 32).to(device, dtype)
        model = seeded(timm.create_model("test_vit", img_size=32, num_classes=3)).to(dtype)
        optimizer = timm.optim.create_optimizer_v2(model, name, lr=1e-4, weight_decay=0.1)
        average = timm.utils.ModelEmaV3(model, 0.5)
        for _ in range(5):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()
            average.update(model)
        results.append(average.module(x))
    return results


@case
def timm_resnet(folder):
    """It has SiLU and no max pooling, so that rounding cannot make a gradient jump."""
    import timm

    options = {"num_classes": 3, "act_layer": "silu", "replace_stem_pool": True}
    model = seeded(timm.create_model("test_resnet", **options))
    x, labels = data("x", 16, 3, 32, 32).to(device), TOKENS[:, 0].to(device) % 3
    losses = fit(model, lambda model: nn.functional.cross_entropy(model(x), labels))
    return [losses, model.eval()(x)]


@case
def torchmetrics(folder):
    import torchmetrics as tm

    scores, labels, x, y = data("s", 40, 4), TOKENS.flatten()[:40] % 4, data("x", 40), data("y", 40)
    kinds = tm.Accuracy, tm.F1Score, tm.AUROC, tm.AveragePrecision, tm.CalibrationError
    kinds += tm.ConfusionMatrix, tm.CohenKappa, tm.MatthewsCorrCoef, tm.JaccardIndex
    classes = tm.MetricCollection([kind("multiclass", num_classes=4) for kind in kinds])
    kinds = tm.MeanSquaredError, tm.R2Score, tm.PearsonCorrCoef, tm.SpearmanCorrCoef
    values = tm.MetricCollection([kind() for kind in kinds])
    for part in (slice(20), slice(20, 40)):
        classes(scores[part], labels[part]), values(x[part], y[part])
    a, b = data("a", 2, 3, 16, 16).sigmoid(), data("b", 2, 3, 16, 16).sigmoid()
    similarity = tm.image.StructuralSimilarityIndexMeasure()(a, (a + b) / 2)
    return [*classes.compute().values(), *values.compute().values(), similarity]


@case
def lightning(folder):
    import lightning
    import torchmetrics

    class Classifier(lightning.LightningModule):
        def __init__(self, width=8):
            super().__init__()
            self.save_hyperparameters()
            self.net = seeded(nn.Sequential(nn.Linear(4, width), nn.ReLU(), nn.Linear(width, 3)))
            self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3)

        def training_step(self, batch):
            self.log("loss", loss := nn.functional.cross_entropy(self.net(batch[0]), batch[1]))
            return loss

        def validation_step(self, batch):
            self.accuracy(self.net(batch[0]), batch[1])
            self.log("accuracy", self.accuracy)

        def configure_optimizers(self):
            optimizer = torch.optim.Adam(self.parameters(), 1e-2)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    rows = torch.utils.data.TensorDataset(data("x", 64, 4), TOKENS.flatten()[:64] % 3)
    loader, path = torch.utils.data.DataLoader(rows, 8), None
    for epochs in (2, 4):
        options = {"accelerator": device, "devices": 1, "gradient_clip_val": 0.5}
        run = lightning.Trainer(max_epochs=epochs, default_root_dir=folder, **options)
        run.fit(Classifier(), loader, loader, ckpt_path=path)
        path = run.checkpoint_callback.best_model_path
    return [*Classifier.load_from_checkpoint(path).parameters(), *run.callback_metrics.values()]


@case
def diffusers(folder):
    import diffusers

    sizes = {"sample_size": 8, "block_out_channels": (8, 16), "norm_num_groups": 4}
    blocks = {"down_block_types": ("DownBlock2D", "AttnDownBlock2D")}
    blocks |= {"up_block_types": ("AttnUpBlock2D", "UpBlock2D")}
    unet, scheduler = seeded(diffusers.UNet2DModel(**sizes, **blocks)), diffusers.DDPMScheduler()
    clean, target, times = data("x", 2, 3, 8, 8), data("e", 2, 3, 8, 8), torch.tensor([10, 700])
    noisy = scheduler.add_noise(clean, target, times)
    results = [fit(unet, lambda model: nn.functional.mse_loss(model(noisy, times).sample, target))]
    diffusers.DDIMPipeline(seeded(unet), scheduler).save_pretrained(folder)
    pipeline = diffusers.DDIMPipeline.from_pretrained(folder)
    assert pipeline(num_inference_steps=2).images[0].size == (8, 8)
    for name in ("DDIM", "EulerDiscrete", "DPMSolverMultistep", "UniPCMultistep"):
        sampler, x = getattr(diffusers, f"{name}Scheduler")(), target
        sampler.set_timesteps(4)
        for t in sampler.timesteps:
            x = sampler.step(pipeline.unet(sampler.scale_model_input(x, t), t).sample, t, x)[0]
        results.append(x)
    autoencoder = seeded(diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4))
    return [*results, autoencoder(clean).sample]


@case
def stable_baselines3(folder):
    """Training draws random numbers, so it is only checked to learn, and to survive a file."""
    import stable_baselines3 as sb3
    from stable_baselines3.common.evaluation import evaluate_policy

    agent = sb3.PPO("MlpPolicy", "CartPole-v1", n_steps=512, seed=0, tensorboard_log=folder)
    agent.learn(6000).save(f"{folder}/agent")
    assert evaluate_policy(sb3.PPO.load(f"{folder}/agent"), agent.get_env(), 5)[0] > 80
    sb3.DQN("MlpPolicy", "CartPole-v1", learning_starts=20).learn(100)
    sb3.SAC("MlpPolicy", "Pendulum-v1", learning_starts=20, batch_size=8).learn(40)
    return seeded(agent.policy).evaluate_actions(data("x", 4, 4), TOKENS[0, :4] % 2)


@case
def einops(folder):
    import einops
    from einops.layers.torch import EinMix, Rearrange

    x = data("x", 2, 4, 6)
    layers = nn.Sequential(Rearrange("a b c -> a c b"), EinMix("a c b -> a c d", "b d", b=4, d=3))
    reduced = einops.reduce(x, "a (b k) c -> c b", "max", k=2)
    return [seeded(layers)(x), reduced, einops.repeat(x, "a b c -> a (2 b) c")]


@case
def safetensors(folder):
    from safetensors.torch import load_file, load_model, save_file, save_model

    tensors = {str(kind): data("x", 3, 2).to(kind) for kind in (torch.bfloat16, torch.int8)}
    save_file(tensors, f"{folder}/a")
    save_model(seeded(nn.Linear(2, 3)), f"{folder}/b")
    load_model(layer := nn.Linear(2, 3), f"{folder}/b")
    return [*(x.float() for _, x in sorted(load_file(f"{folder}/a").items())), layer.weight]


def generated(kind, name, text):
    import transformers

    inputs = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt")
    model = getattr(transformers, kind).from_pretrained(name)
    result = model.generate(
        **inputs, max_new_tokens=12, output_logits=True, return_dict_in_generate=True
    )
    return [result.sequences, result.logits[-1][0, :2000]]


@case
def pretrained_gpt2(folder):
    return generated("AutoModelForCausalLM", "openai-community/gpt2", "The capital of France is")


@case
def pretrained_t5(folder):
    text = "translate English to German: The house is wonderful."
    return generated("AutoModelForSeq2SeqLM", "google-t5/t5-small", text)


@case
def pretrained_bert(folder):
    from transformers import pipeline

    found = pipeline("fill-mask", "google-bert/bert-base-uncased")("Paris is the [MASK] of France.")
    return [[x["token"] for x in found], [x["score"] for x in found]]


@case
def pretrained_whisper(folder):
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    name, sound = "openai/whisper-tiny", np.sin(np.arange(32000, dtype="f") ** 1.2 / 50)
    inputs = WhisperProcessor.from_pretrained(name)(sound, sampling_rate=16000, return_tensors="pt")
    model = WhisperForConditionalGeneration.from_pretrained(name)
    logits = model(**inputs, decoder_input_ids=TOKENS[:1]).logits[0, -1, :2000]
    return [model.generate(**inputs, max_new_tokens=8), logits]


@case
def pretrained_resnet(folder):
    import timm
    from PIL import Image

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 260, 3), np.uint8))
    return [model(transform(image)[None])]


@case
def image_processors(folder):
    """Resized bytes may be rounded either way, so these images are only cropped and scaled."""
    from PIL import Image
    from transformers import CLIPImageProcessor, ViTImageProcessor

    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 32, 3), np.uint8))
    assert ViTImageProcessor()(image, return_tensors="pt").pixel_values.shape == (1, 3, 224, 224)
    processor = CLIPImageProcessor(size=32, crop_size=24)
    return [processor([image, image], return_tensors="pt").pixel_values]


def run_cases(names, path, on):
    global device
    device, torch.backends.cudnn.allow_tf32 = on, False
    warnings.simplefilter("ignore")
    logging.disable()
    os.environ["USE_HUB_KERNELS"] = "0"
    results = {}
    for name in names:
        try:
            with tempfile.TemporaryDirectory() as folder:
                found = CASES[name](folder)
            results[name] = [x.tolist() if hasattr(x, "tolist") else x for x in found]
        except Exception:
            results[name] = traceback.format_exc()
    with open(path, "w") as file:
        json.dump(results, file)


def results_under(launcher, names, on):
    with tempfile.NamedTemporaryFile("r") as file:
        code = f"from {__spec__.name} import run_cases; run_cases{names, file.name, on}"
        job = subprocess.run(
            [sys.executable, *launcher, "-c", code], capture_output=True, text=True
        )
        assert job.returncode == 0, job.stderr
        return json.load(file)


def verdict(ours, theirs):
    if isinstance(theirs, str):
        return f"fails on PyTorch:\n{theirs}"
    if isinstance(ours, str):
        return f"fails:\n{ours}"
    for i, (x, y) in enumerate(zip(map(np.array, ours), map(np.array, theirs), strict=True)):
        scale = np.abs(y).max() * (y.dtype.kind == "f")
        if x.shape != y.shape or not np.allclose(x, y, rtol=0, atol=TOLERANCE * scale):
            return f"differs in result {i}: {x.ravel()[:4]} and {y.ravel()[:4]}"
    return "matches"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    known = ON_GPU if options.device == "cuda" else list(CASES)
    if unknown := set(names := options.names or known) - set(known):
        parser.error(f"no case {unknown.pop()} for this device; there are {', '.join(known)}")
    with ThreadPoolExecutor() as threads:
        launchers = ["-m", "nnframe", "run"], []
        ours, theirs = threads.map(lambda x: results_under(x, names, options.device), launchers)
    verdicts = [verdict(ours[name], theirs[name]) for name in names]
    print(*map("{} {}".format, names, verdicts), sep="\n")
    return int(set(verdicts) != {"matches"})


if __name__ == "__main__":
    sys.exit(main())
