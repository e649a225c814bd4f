"""A randomly initialised Llama with a slot of KV cache for each running sequence.

transformers supplies the layers. Attention is done here, because its cache cannot take in and let
go of single sequences.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import LlamaConfig, LlamaForCausalLM

Tensor = Any
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Size:
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    slots: int
    context: int
    needs_gib: int


SIZES = {
    "7b": Size(32, 32, 8, 128, 32_000, slots=256, context=384, needs_gib=36),
    "1b": Size(20, 16, 4, 128, 32_000, slots=256, context=384, needs_gib=10),
    "tiny": Size(2, 4, 2, 32, 512, slots=16, context=384, needs_gib=0),
}


def largest_size_that_fits() -> str:
    free_gib = torch.cuda.mem_get_info()[0] / 2**30
    return next(name for name, size in SIZES.items() if size.needs_gib <= free_gib)


class SlotModel:
    """Running sequences always fill the first slots, so a step works on one slice of the cache."""

    def __init__(self, size: Size, device: str) -> None:
        self.size, self.device = size, device
        width = size.heads * size.head_size
        config = LlamaConfig(
            vocab_size=size.vocabulary,
            hidden_size=width,
            intermediate_size=width * 7 // 2,
            num_hidden_layers=size.layers,
            num_attention_heads=size.heads,
            num_key_value_heads=size.kv_heads,
        )
        torch.manual_seed(0)
        if device == "cuda":
            half = torch.bfloat16 if torch.cuda.get_device_capability()[0] >= 8 else torch.float16
            torch.set_default_dtype(half)
        with torch.device(device):
            self.llama = LlamaForCausalLM(config).eval().requires_grad_(False)
            shape = (2, size.layers, size.slots, size.kv_heads, size.context, size.head_size)
            self.cache = torch.zeros(shape)
            self.places = torch.arange(size.context)
            self.slots = torch.arange(size.slots)
            # A step's tokens and their positions stay at one address, as CUDA graphs require.
            self.inputs = torch.zeros((2, size.slots), dtype=torch.long)
        self.graphs = self._capture_graphs() if device == "cuda" else {}

    def prefill(self, first_slot: int, prompts: list[list[int]]) -> list[int]:
        """Fills consecutive slots, and returns each prompt's first new token."""
        longest = max(map(len, prompts))
        padded = [prompt + [0] * (longest - len(prompt)) for prompt in prompts]
        cache = self.cache[:, :, first_slot : first_slot + len(prompts), :, :longest]
        group = self.size.heads // self.size.kv_heads

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            cache[0, layer], cache[1, layer] = key, value
            key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
            return scaled_dot_product_attention(query, key, value, is_causal=True)

        tokens = torch.tensor(padded, device=self.device)
        hidden = self._forward(tokens, self.places[None, :longest], attend)
        last = hidden[self.slots[: len(prompts)], [len(prompt) - 1 for prompt in prompts]]
        return list(self.llama.lm_head(last).argmax(-1).tolist())

    def decode(self, tokens: list[int], positions: list[int]) -> list[int]:
        """Advances the first slots by one token each."""
        count = len(tokens)
        self.inputs[:, :count] = torch.tensor([tokens, positions])
        bucket = min((bucket for bucket in self.graphs if bucket >= count), default=None)
        if bucket is None:
            return list(self._step(count).tolist())
        graph, output = self.graphs[bucket]
        graph.replay()
        return list(output[:count].tolist())

    def move(self, source: int, target: int) -> None:
        self.cache[:, :, target] = self.cache[:, :, source]

    def _step(self, count: int) -> Tensor:
        tokens, positions = self.inputs[:, :count]
        visible = (self.places <= positions[:, None])[:, None, None]
        slots = self.slots[:count]

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            keys, values = self.cache[:, layer, :count]
            keys[slots, :, positions], values[slots, :, positions] = key[:, :, 0], value[:, :, 0]
            # The heads that share a KV head pass as one head's several queries.
            grouped = query.reshape(count, self.size.kv_heads, -1, self.size.head_size)
            mixed = scaled_dot_product_attention(grouped, keys, values, attn_mask=visible)
            return mixed.reshape(query.shape)

        hidden = self._forward(tokens[:, None], positions[:, None], attend)
        return self.llama.lm_head(hidden[:, 0]).argmax(-1)

    def _forward(self, tokens: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        model = self.llama.model
        hidden = model.embed_tokens(tokens)
        cos, sin = (table[:, None] for table in model.rotary_emb(hidden, positions))

        def heads(flat: Tensor) -> Tensor:
            return flat.unflatten(-1, (-1, self.size.head_size)).transpose(1, 2)

        def rotated(split: Tensor) -> Tensor:
            low, high = split.chunk(2, -1)
            return split * cos + torch.cat((-high, low), -1) * sin

        for index, layer in enumerate(model.layers):
            normed, attention = layer.input_layernorm(hidden), layer.self_attn
            query, key = (rotated(heads(it(normed))) for it in (attention.q_proj, attention.k_proj))
            mixed = attend(index, query, key, heads(attention.v_proj(normed)))
            hidden = hidden + attention.o_proj(mixed.transpose(1, 2).flatten(2))
            hidden = hidden + layer.mlp(layer.post_attention_layernorm(hidden))
        return model.norm(hidden)

    def _capture_graphs(self) -> dict[int, tuple[Any, Tensor]]:
        """Without graphs, Python cannot launch kernels fast enough to load a large GPU."""
        graphs = {}
        buckets = [1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 160, 192, 224, 256]
        try:
            pool = torch.cuda.graph_pool_handle()
            for bucket in reversed([it for it in buckets if it <= self.size.slots]):
                self._step(bucket)
                torch.cuda.synchronize()
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, pool=pool):
                    graphs[bucket] = graph, self._step(bucket)
        except RuntimeError as error:
            print(f"running without CUDA graphs: {error}", file=sys.stderr)
            return {}
        return graphs
