"""Download SmolLM2-135M-Instruct and write it as an 8-bit GGUF file for llama.cpp.

Usage: make_test_model.py OUT.gguf

llama.cpp's packages come without its converter, which also needs torch.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
Weights = NDArray[np.float32]


def read_bfloat16_tensors(path: Path) -> Iterator[tuple[str, Weights]]:
    """numpy has no bfloat16, but one is the upper half of a float32."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        header.pop("__metadata__", None)
        data_start = file.tell()
        for name, entry in header.items():
            if entry["dtype"] != "BF16":
                sys.exit(f"{name} is {entry['dtype']}, and this converter reads only BF16")
            start, end = entry["data_offsets"]
            file.seek(data_start + start)
            halves = np.zeros(((end - start) // 2, 2), dtype="<u2")
            halves[:, 1] = np.frombuffer(file.read(end - start), dtype="<u2")
            yield name, halves.view("<f4").reshape(entry["shape"])


def pair_rotary_rows(weights: Weights, head_size: int) -> Weights:
    """transformers rotates row i of a head with row i + half; llama.cpp rotates neighbours."""
    head, row = np.divmod(np.arange(len(weights)), head_size)
    paired: Weights = weights[head * head_size + row // 2 + row % 2 * (head_size // 2)]
    return paired


def describe_network(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_name(MODEL)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    for add, key in [
        (writer.add_vocab_size, "vocab_size"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_rope_freq_base, "rope_theta"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
    ]:
        add(config[key])


def describe_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    controls = {added["content"] for added in tokenizer["added_tokens"] if added["special"]}
    kinds = {True: gguf.TokenType.CONTROL, False: gguf.TokenType.NORMAL}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_add_bos_token(False)
    writer.add_token_list(tokens)
    writer.add_token_types([kinds[token in controls] for token in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def add_weights(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    head_size = config["hidden_size"] // config["num_attention_heads"]
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    eight_bit = gguf.GGMLQuantizationType.Q8_0
    for name, weights in read_bfloat16_tensors(folder / "model.safetensors"):
        layer, _, suffix = name.rpartition(".")
        new_name = f"{names[layer]}.{suffix}"
        if layer.endswith(("q_proj", "k_proj")):
            weights = pair_rotary_rows(weights, head_size)
        if weights.ndim == 1:
            writer.add_tensor(new_name, weights)
        else:
            writer.add_tensor(new_name, gguf.quantize(weights, eight_bit), raw_dtype=eight_bit)


def main(out: Path) -> None:
    wanted = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    folder = Path(snapshot_download(MODEL, allow_patterns=wanted))
    config = json.loads((folder / "config.json").read_bytes())
    draft = out.with_suffix(".draft")
    writer = gguf.GGUFWriter(draft, arch="llama")
    describe_network(writer, config)
    describe_tokenizer(writer, folder)
    add_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    draft.replace(out)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
