"""A tiny configuration for any of transformers' language models."""

from typing import Any

# Each architecture has its own words for these.
_SIZES = {
    1: "num_hidden_layers num_layers n_layer encoder_layers decoder_layers num_decoder_layers "
    "num_key_value_heads",
    2: "num_attention_heads num_heads n_head n_heads attention_heads encoder_attention_heads "
    "decoder_attention_heads",
    8: "rotary_dim",
    16: "d_kv head_dim",
    32: "hidden_size d_model n_embd dim word_embed_proj_dim pooler_hidden_size",
    64: "intermediate_size d_ff d_inner hidden_dim ffn_dim encoder_ffn_dim decoder_ffn_dim",
    128: "vocab_size max_position_embeddings n_positions",
}
_TINY = {name: size for size, names in _SIZES.items() for name in names.split()} | {"n_layers": 1}
_TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}


def shrunk(configuration: Any, settings: dict[str, Any], own: dict[str, Any]) -> Any:
    """`settings` are those of the full size, and `own` what is special to this architecture."""
    full = configuration(**settings).to_dict()
    tiny = {name: size for name, size in _TINY.items() if name in full}
    if "embedding_size" in full:
        # Some project a narrower embedding up, and that layer should stay.
        tiny["embedding_size"] = 16 if full["embedding_size"] < full["hidden_size"] else 32
    # Those that are beyond the small vocabulary.
    tiny |= {n: small for n, small in _TOKENS.items() if (full.get(n) or 0) >= _TINY["vocab_size"]}
    return configuration(**settings | tiny | own)
