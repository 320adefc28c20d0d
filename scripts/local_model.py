"""Converts a small open model to the GGUF file that llama.cpp's server reads. `make local-model` runs this."""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def tensors(path):
    """Each of a safetensors file's, by name. NumPy has no bfloat16, which is the upper half of a float32."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] != "BF16":
            sys.exit(f"{name} is {entry['dtype']}, and only BF16 can be read.")
        first, last = entry["data_offsets"]
        halves = np.frombuffer(data, "<u2", (last - first) // 2, start + first)
        yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def interleaved(weights, heads):
    """Transformers rotates the two halves of each head together, and llama.cpp each pair of neighbours."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def add_shape(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {each["content"] for each in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def add_weights(writer, folder, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    eight_bits = gguf.GGMLQuantizationType.Q8_0
    for name, weights in tensors(folder / "model.safetensors"):
        if name.endswith("q_proj.weight"):
            weights = interleaved(weights, config["num_attention_heads"])
        elif name.endswith("k_proj.weight"):
            weights = interleaved(weights, config["num_key_value_heads"])
        own_name = names.get_name(name, try_suffixes=(".weight",))
        if weights.ndim == 1:
            writer.add_tensor(own_name, weights)
        else:
            writer.add_tensor(own_name, gguf.quantize(weights, eight_bits), raw_dtype=eight_bits)


def main(target):
    folder = Path(snapshot_download(MODEL, allow_patterns=FILES))
    config = json.loads((folder / "config.json").read_bytes())
    unfinished = target.with_suffix(".part")
    writer = gguf.GGUFWriter(unfinished, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, folder)
    add_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.replace(target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
