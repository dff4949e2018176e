"""GPT-2 (Radford et al., 2019), with the keys and shapes of Hugging Face's checkpoints."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple

import nnframe as nf
from nnframe import Tensor, arange, nn
from nnframe.core.dispatch import not_a_tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.nn.modes import in_mode
from nnframe.nn.modules.signature import F, built_in
from nnframe.ops.checks import check_counts

INIT_STD = 0.02  # of the initial weights
ROOM_STEP = 128  # the cache of `generate` grows in such steps, so that calls share their programs


Sampling = tuple[float, int | None, nf.Generator | None]  # temperature, top_k and generator


class Cache(NamedTuple):
    """The KV cache. No shape changes as it fills, so one trace serves every token."""

    layers: list[tuple[Tensor, Tensor]]  # each (batch, heads, room, head size)
    position: Tensor  # the number of tokens held

    def flat(self) -> tuple[Sequence[Tensor], Sequence[Tensor], Tensor]:
        """Return the keys, the values and the position, a form that the call cache can read."""
        keys, values = zip(*self.layers)
        return keys, values, self.position


@built_in
class Projection(nn.Module):
    """A linear layer whose weight is (inputs, outputs)."""

    def __init__(self, inputs: int, outputs: int, std: float = INIT_STD) -> None:
        super().__init__()
        self.weight = nn.Parameter(nf.empty(inputs, outputs).normal_(0, std))
        self.bias = nn.Parameter(nf.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.t(), self.bias)


@built_in
class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float, std: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.c_attn = Projection(width, 3 * width)
        self.c_proj = Projection(width, width, std)

    def forward(self, x: Tensor, places: Tensor, past: tuple[Tensor, Tensor] | None) -> Tensor:
        query, key, value = self.c_attn(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        p = self.dropout if self.training else 0.0
        if past is None:
            y = F.scaled_dot_product_attention(query, key, value, dropout_p=p, is_causal=True)
        else:
            for held, new in zip(past, (key, value)):
                held.index_copy_(2, places, new.to(held.dtype))
            visible = arange(past[0].shape[2], device=x.device) <= places[:, None]
            y = F.scaled_dot_product_attention(query.to(past[0].dtype), *past, visible, p)
        result: Tensor = self.c_proj(y.transpose(1, 2).flatten(2))
        return result


@built_in
class Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float, eps: float, std: float) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(width, eps)
        self.attn = Attention(width, heads, dropout, std)
        self.ln_2 = nn.LayerNorm(width, eps)
        self.mlp = nn.Sequential()
        self.mlp.add_module("c_fc", Projection(width, 4 * width))
        self.mlp.add_module("act", nn.GELU("tanh"))
        self.mlp.add_module("c_proj", Projection(4 * width, width, std))
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, places: Tensor, past: tuple[Tensor, Tensor] | None) -> Tensor:
        x = x + self.dropout(self.attn(self.ln_1(x), places, past))
        result: Tensor = x + self.dropout(self.mlp(self.ln_2(x)))
        return result


@built_in
class Decoder(nn.Module):
    """The decoder maps tokens (batch, steps) to their hidden states."""

    def __init__(
        self, vocabulary: int, positions: int, blocks: list[Block], width: int, p: float, eps: float
    ) -> None:
        super().__init__()
        self.wte, self.wpe = (
            nn.Embedding.from_pretrained(nf.empty(rows, width).normal_(0, INIT_STD), freeze=False)
            for rows in (vocabulary, positions)
        )
        self.drop = nn.Dropout(p)
        self.h = nn.ModuleList(blocks)
        self.ln_f = nn.LayerNorm(width, eps)

    def forward(
        self,
        tokens: Tensor,
        keys: Sequence[Tensor] = (),
        values: Sequence[Tensor] = (),
        position: Tensor | None = None,
    ) -> Tensor:
        """The further arguments are those of `Cache.flat`."""
        _check_tokens(tokens, self.wpe.num_embeddings)
        places = arange(tokens.shape[1], device=tokens.device)
        if position is not None:
            places = places + position
        x = self.drop(self.wte(tokens) + self.wpe(places))
        for i, block in enumerate(self.h):
            x = block(x, places, (keys[i], values[i]) if keys else None)
        if position is not None:
            position.add_(tokens.shape[1])
        features: Tensor = self.ln_f(x)
        return features


def _check_tokens(tokens: Tensor, most: int) -> None:
    if not isinstance(tokens, Tensor):
        raise not_a_tensor("GPT2", tokens)
    if tokens.ndim != 2 or not 0 < tokens.shape[1] <= most:
        raise ShapeError(
            f"GPT2: expected tokens of shape (batch, steps), with 1 to {most} steps, "
            f"but got {tuple(tokens.shape)}."
        )


class GPT2(nn.Module):
    """GPT-2 maps tokens (batch, steps) to next-token logits (batch, steps, vocabulary)."""

    def __init__(
        self,
        vocab_size: int = 50257,
        n_positions: int = 1024,
        n_embd: int = 768,
        n_layer: int = 12,
        n_head: int = 12,
        dropout: float = 0.1,
        layer_norm_epsilon: float = 1e-5,
    ) -> None:
        super().__init__()
        check_counts("GPT2", vocab_size=vocab_size, n_positions=n_positions, n_embd=n_embd)
        check_counts("GPT2", n_layer=n_layer, n_head=n_head)
        if n_embd % n_head:
            raise ArgumentError(f"GPT2: n_head={n_head} must divide n_embd={n_embd}.")
        self.n_positions, self.n_head = n_positions, n_head
        eps, std = layer_norm_epsilon, INIT_STD / math.sqrt(2 * n_layer)
        blocks = [Block(n_embd, n_head, dropout, eps, std) for _ in range(n_layer)]
        self.transformer = Decoder(vocab_size, n_positions, blocks, n_embd, dropout, eps)
        self.lm_head = nn.Linear(n_embd, 1, bias=False)  # tied to the embedding
        self.lm_head.weight, self.lm_head.out_features = self.transformer.wte.weight, vocab_size

    def forward(self, tokens: Tensor, cache: Cache | None = None) -> Tensor:
        """With a cache, the tokens follow those that it holds, and are added to it."""
        logits: Tensor = self.lm_head(self.transformer(tokens, *cache.flat() if cache else ()))
        return logits

    def new_cache(self, batch: int, room: int) -> Cache:
        """Return an empty KV cache for `batch` rows of up to `room` tokens."""
        table = self.transformer.wte.weight
        shape = (batch, self.n_head, room, table.shape[1] // self.n_head)
        layers = [(table.new_zeros(shape), table.new_zeros(shape)) for _ in self.transformer.h]
        return Cache(layers, table.new_zeros((), dtype=nf.int64))

    def generate(
        self,
        tokens: Tensor,
        max_new_tokens: int,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        generator: nf.Generator | None = None,
        compile: bool = True,
    ) -> Tensor:
        """Return the tokens and their continuation, without dropout. Temperature 0 is greedy."""
        _check_tokens(tokens, self.n_positions)
        check_counts("generate", max_new_tokens=max_new_tokens, top_k=1 if top_k is None else top_k)
        if not 0 <= temperature < math.inf:
            raise ArgumentError(f"generate: temperature must be 0 or more, not {temperature}.")
        if (room := tokens.shape[1] + max_new_tokens - 1) > self.n_positions:
            raise ArgumentError(
                f"generate: {tokens.shape[1]} tokens and {max_new_tokens} new ones do not fit the "
                f"model's {self.n_positions} positions. Shorten the prompt, or ask for fewer."
            )
        cache = self.new_cache(len(tokens), min(room + -room % ROOM_STEP, self.n_positions))
        sampling, keys = (temperature, top_k, generator), cache.layers[0][0]
        sizes = len(cache.layers), self.transformer.wte.num_embeddings, keys.shape
        kind = sizes, keys.dtype, keys.device, temperature == 0, top_k
        step = _compiled_for(kind) if compile else _extend
        with in_mode(self, training=False), nf.no_grad():
            text = F.pad(tokens.long(), (0, keys.shape[2] + 1 - tokens.shape[1]))
            _extend(self, text, cache, sampling, tokens)
            for _ in range(max_new_tokens - 1):
                step(self, text, cache, sampling)
        return text[:, : room + 1].clone()


def _extend(
    model: GPT2, text: Tensor, cache: Cache, sampling: Sampling, prompt: Tensor | None = None
) -> None:
    """Write the next token into the text. No address changes, so a GPU repeats one graph."""
    place = cache.position.view(1)
    latest = text.index_select(1, place) if prompt is None else prompt
    logits = model.lm_head(model.transformer(latest, *cache.flat())[:, -1])
    text.index_copy_(1, place, _sample(logits.float(), *sampling))


@lru_cache(maxsize=8)
def _compiled_for(kind: Hashable) -> Callable[..., None]:
    """Each kind of step has a function of its own, which compiles it at first sight."""
    return nf.compile(_extend)


def _sample(
    logits: Tensor, temperature: float, top_k: int | None, generator: nf.Generator | None
) -> Tensor:
    """Sample one token for each row of logits, as a column."""
    if temperature == 0:
        return logits.argmax(1, keepdim=True)
    if top_k is not None and top_k < logits.shape[1]:
        best, tokens = logits.topk(top_k)
        return tokens.gather(1, _sample(best, temperature, None, generator))
    weights = ((logits - logits.amax(1, keepdim=True)) / temperature).exp()
    return nf.multinomial(weights, 1, generator=generator)
