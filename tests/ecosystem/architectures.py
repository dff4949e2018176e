"""Tiny models of transformers' architectures and timm's families, with inputs for them.

Each library has a function that lists names, and one that gives a name's candidate models, of which
the sweep takes the first that PyTorch can run. A candidate is a function that builds the model,
functions that make inputs for it, and the most parameters that it may have.
"""

import contextlib
import functools
import inspect

import numpy as np
import torch

SMALL, LARGE = 40_000_000, 100_000_000  # parameters
VOCABULARY, TOKENS = 320, 8


def _sizes(**names):
    return {name: int(size[1:]) for size, listed in names.items() for name in listed.split()}


LAYERS = _sizes(
    _2="""num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers depth
    num_decoder_layers num_encoder_layers layers num_blocks vision_layers
    speech_encoder_layers t2u_encoder_layers t2u_decoder_layers"""
)
EXPERTS = _sizes(
    _2="num_experts_per_tok moe_topk moe_k top_k_experts",
    _4="""num_experts num_local_experts n_routed_experts moe_num_experts""",
    _1="n_group topk_group first_k_dense_replace",
)
FEED_FORWARD = _sizes(
    _48="""intermediate_size ffn_dim d_ff encoder_ffn_dim decoder_ffn_dim n_inner d_inner dff
    moe_intermediate_size shared_expert_intermediate_size ffn_hidden_size mlp_dim dim_feedforward
    shared_intermediate_size intermediate_size_mlp expert_ffn_hidden_size dense_intermediate_size"""
)
WIDTHS = _sizes(
    _64="""hidden_size d_model n_embd embed_dim dim emb_dim embedding_size projection_dim hidden_dim
    out_hidden_size word_embed_proj_dim embedding_dim d_embed cross_attention_hidden_size
    encoder_hidden_size output_hidden_size pooler_hidden_size lru_width attention_hidden_size""",
    _4="""num_attention_heads n_head n_heads num_heads encoder_attention_heads num_key_value_heads
    decoder_attention_heads attention_heads num_kv_heads linear_num_key_heads index_n_heads
    linear_num_value_heads num_encoder_attention_heads num_decoder_attention_heads""",
    _16="""head_dim d_kv d_head kv_channels kv_lora_rank q_lora_rank v_head_dim qk_head_dim
    linear_key_head_dim linear_value_head_dim mamba_d_state state_size attention_head_dim
    mamba_d_head""",
    _8="qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_chunk_size chunk_size mamba_n_heads",
    _128="mamba_d_ssm",
)
UNSET = _sizes(  # what default configurations leave as None, although their models need it
    _1="n_shared_experts n_group topk_group",
    _2="num_experts_per_tok",
    _4="n_routed_experts prediction_length",
    _320="vocab_size",
)
# Rotary sections and state-space heads are tied to the size of a head, so this keeps it.
ONE_HEAD = {name: 1 for name, size in WIDTHS.items() if size == 4}


def _narrowed(values):
    """Return the sizes that leave a configuration one attention head of its usual size."""
    heads = next((values[name] for name in ONE_HEAD if isinstance(values.get(name), int)), 0)
    width = next((values[x] for x in WIDTHS if WIDTHS[x] == 64 and values.get(x)), 0)
    if not (heads and isinstance(width, int)):
        return {}
    return ONE_HEAD | {name: width // heads for name, size in WIDTHS.items() if size == 64}


def _shrunk(values, widths, depth):
    """Return a configuration's dict with smaller sizes. Depth 0 keeps its layers and vocabulary."""
    sizes = (LAYERS if depth else {}) | EXPERTS | FEED_FORWARD | widths(values)
    layers = next((values[name] for name in LAYERS if values.get(name)), None)
    result = {}
    for name, value in values.items():
        if isinstance(value, dict) and name.endswith(("config", "encoder", "decoder")):
            value = _shrunk(value, widths, depth)
        elif type(value) is int and name in sizes:
            value = min(value, depth if name in LAYERS else sizes[name])
        elif value is None and name in UNSET:
            value = UNSET[name]
        elif not depth:
            pass
        elif name in ("out_features", "out_indices", "stage_names") and layers:
            continue
        elif name == "per_layer_config" and value:
            value = {layer: own for layer, own in value.items() if int(layer) < depth}
        elif type(value) is int and "vocab_size" in name:
            value = min(value, VOCABULARY)
        elif type(value) is int and name.endswith(("token_id", "token_index", "_index")):
            value = value if value < VOCABULARY else VOCABULARY - 1 - value % 100
        elif name == "depths" and isinstance(value, list | tuple):
            value = [min(x, 2) if isinstance(x, int) else x for x in value]
        elif isinstance(value, list | tuple) and len(value) == layers and "out_" not in name:
            value = value[:depth]
        result[name] = value
    return result


def _setting(config, names, default):
    for part in ("vision_config", "audio_config", "encoder_config", None):
        for name in names.split():
            if value := getattr(getattr(config, part, None) if part else config, name, None):
                return value
    return default


def _inputs(model, form):
    """Return arguments by the names that `forward` has. `form` chooses among the usual shapes."""
    config, rng = model.config, np.random.default_rng(0)
    accepted = inspect.signature(model.forward).parameters

    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    side = _setting(config, "image_size", 64 if form == 1 else 256)
    side = (side["height"], side["width"]) if isinstance(side, dict) else side
    image = tuple(side)[-2:] if isinstance(side, list | tuple) else (side, side)
    channels, frames = _setting(config, "num_channels", 3), _setting(config, "num_frames", 2)
    mels = _setting(config, "num_mel_bins feature_size feature_projection_input_dim", 80)
    steps = 2 * _setting(config, "max_source_positions", 32)
    known = {
        "input_ids": lambda: rng.integers(3, 20, (2, TOKENS)),
        "decoder_input_ids": lambda: rng.integers(3, 20, (2, TOKENS - 2)),
        "pixel_values": lambda: normal(2, *[frames] * (form == 3), channels, *image),
        "pixel_values_videos": lambda: normal(2, frames, channels, *image),
        "input_values": lambda: normal(2, *[1] * (form == 2), 4000),
        "input_features": lambda: normal(2, 64, mels) if form == 2 else normal(2, mels, steps),
        "past_values": lambda: normal(2, _setting(config, "context_length", 32), 1),
    }
    names = [name for name in known if name in accepted]
    if form == 0:  # all that a text model needs
        names = [name for name in names if name.endswith("ids")]
    if "pixel_values" in names:
        names = [name for name in names if name != "pixel_values_videos"]
    inputs = {name: known[name]() for name in names}
    if "grid_thw" in accepted:  # a vision tower on flattened patches
        size = 3 * _setting(config, "temporal_patch_size", 1) * config.patch_size**2
        inputs = {next(iter(accepted)): normal(16, size), "grid_thw": np.array([[1, 4, 4]])}
    if "bbox" in accepted:
        inputs["bbox"] = np.sort(rng.integers(0, 100, (2, TOKENS, 4)))
    if "input_features" in inputs and "input_features_mask" in accepted:
        length = 64 if form == 2 else steps
        inputs["input_features_mask"] = np.ones((2, length), np.int64)
    if "input_ids" in inputs and "attention_mask" in accepted:
        inputs["attention_mask"] = (np.arange(TOKENS) < [[TOKENS], [TOKENS - 2]]).astype(np.int64)
    return inputs


def transformers_names():
    from transformers.models.auto import modeling_auto as auto

    build = functools.partial(_transformer, "llama", lambda values: WIDTHS, 2)
    assert is_small(build)  # what this imports is imported once, for all child processes
    build()(torch.ones(1, 2, dtype=torch.int64))[0].sum().backward()
    return sorted({*auto.MODEL_MAPPING_NAMES, *auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES})


def _transformer(name, widths, depth):
    import transformers

    kind = transformers.CONFIG_MAPPING[name]
    config = kind.from_dict(_shrunk(kind().to_dict(), widths, depth))
    if kind in transformers.MODEL_MAPPING:
        return transformers.AutoModel.from_config(config)
    return transformers.AutoModelForCausalLM.from_config(config)


def transformers_candidates(name):
    for widths in (lambda values: WIDTHS, _narrowed, lambda values: {}):
        for depth in (2, 6, 0):
            forms = [functools.partial(_inputs, form=form) for form in range(4)]
            yield functools.partial(_transformer, name, widths, depth), forms, SMALL


def timm_names():
    import timm

    return [name for name in timm.list_modules() if timm.list_models(module=name)]


# These transpose a batch norm's output, whose gradient PyTorch 2.13 gets wrong for a batch of one.
NEED_TWO_IMAGES = ("efficientformer", "iformer", "levit", "tinynext", "xcit")


# Families that have only large models or images: a model, its options and the side of its image.
SHRUNK = {
    "deepseek_vit": ("deepseek_vit_412m", {"depth": 2}, 126),
    "gemma4_vit": ("gemma4_vit_167m", {"depth": 2}, 96),
    "hieradet_sam2": ("sam2_hiera_tiny", {}, 224),
    "nasnet": ("nasnetalarge", {}, 75),
    "pnasnet": ("pnasnet5large", {}, 75),
    "qwen3_vit": ("qwen3_vit_88m", {"depth": 2}, 128),
    "vgg": ("vgg11_bn", {"mlp_ratio": 0.125}, 224),
    "vision_transformer_sam": ("samvit_base_patch16_224", {"depth": 3}, 224),
}


def _image(model, side=None):
    count = 1 + (type(model).__module__.rpartition(".")[2] in NEED_TWO_IMAGES)
    shape = count, *((3, side, side) if side else model.pretrained_cfg["input_size"])
    return {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}


def timm_candidates(name):
    """Give a family's models, those first whose names promise a small one."""
    import timm

    if name in SHRUNK:
        model, options, side = SHRUNK[name]
        build = functools.partial(timm.create_model, model, **options)
        yield build, [functools.partial(_image, side=side)], LARGE
        return
    hints = "test atto zepto femto pico xxs nano micro tiny _ti 050 b0 _s small 18 11 base".split()

    def rank(model):
        return next((i for i, hint in enumerate(hints) if hint in model), len(hints))

    models = sorted(timm.list_models(module=name), key=rank)[:6]
    for model in models:
        yield functools.partial(timm.create_model, model), [_image], SMALL
    yield functools.partial(timm.create_model, models[0], depth=2), [_image], SMALL
    yield functools.partial(timm.create_model, models[0]), [_image], LARGE


def is_small(build, limit=SMALL):
    with contextlib.suppress(NotImplementedError), torch.device("meta"):
        return sum(p.numel() for p in build().parameters()) <= limit
    return True  # it cannot be built without values


LIBRARIES = {
    "transformers": (transformers_names, transformers_candidates),
    "timm": (timm_names, timm_candidates),
}
