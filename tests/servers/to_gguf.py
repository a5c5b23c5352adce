"""Converts SmolLM2's safetensors for llama.cpp: `to_gguf.py FOLDER OUT [LAYERS]`.

`.ci/servers` runs it, with gguf and numpy. llama.cpp's own converter would need torch.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np


def describe_model(writer, config, layers):
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def describe_tokenizer(writer, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_add_bos_token(False)
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types(
        [kinds.CONTROL if i in special else kinds.NORMAL for i in range(len(ids))]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)  # with the chat template


def tensors(file):
    """Each as float32, the only type that conda-forge's build multiplies quickly."""
    raw = np.memmap(file, np.uint8, "r")
    data_at = 8 + int(raw[:8].view("<u8")[0])
    header = json.loads(bytes(raw[8:data_at]))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        assert entry["dtype"] == "BF16"
        start, end = (data_at + offset for offset in entry["data_offsets"])
        upper_halves = np.array(raw[start:end]).view(np.uint16).reshape(entry["shape"])
        yield name, (upper_halves.astype(np.uint32) << 16).view(np.float32)


def convert(folder, out, layers=None):
    config = json.loads((Path(folder) / "config.json").read_bytes())
    layers = int(layers or config["num_hidden_layers"])
    writer = gguf.GGUFWriter(out, "llama")
    describe_model(writer, config, layers)
    describe_tokenizer(writer, Path(folder))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in tensors(Path(folder) / "model.safetensors"):
        if heads := rotated.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring rows, where transformers rotates a head's halves.
            halves = tensor.reshape(heads, 2, -1, tensor.shape[1])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        if new_name := names.get_name(name, (".weight",)):  # None past the last layer kept
            writer.add_tensor(new_name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(*sys.argv[1:])
