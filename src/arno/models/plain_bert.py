"""The commonest embedding models, BERT and XLM-RoBERTa, in NumPy.

Importing sentence-transformers takes many times longer than encoding a query or a changed file. Whatever is not
exactly such a model, and all large work, is left to that library.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

MOST_TOKENS = 100_000
_TOKENIZERS = {"bert": "BertTokenizer", "xlm-roberta": "XLMRobertaTokenizer"}
_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_MODULES = (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"])
_POOLINGS = {"cls": "cls", "mean": "mean", "pooling_mode_cls_token": "cls", "pooling_mode_mean_tokens": "mean"}
# Settings that change nothing, with the values that they then have.
_NEUTRAL = {
    "do_lower_case": False,
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}


@dataclass(frozen=True)
class PlainBert:
    """A BERT or XLM-RoBERTa model that runs in NumPy. Its public fields are named as a SentenceTransformer's are."""

    folder: Path
    config: dict[str, Any]
    pooling: str
    is_normalised: bool
    max_seq_length: int
    prompts: dict[str, str]
    default_prompt_name: str | None
    similarity_fn_name: str

    @classmethod
    def load(cls, folder: Path) -> "PlainBert | None":
        """Return the model in a folder, or None unless every one of its settings is understood."""

        def settings(name: str) -> Any:
            return json.loads((folder / name).read_bytes()) if (folder / name).is_file() else {}

        try:
            config = settings("config.json")
            modules = settings("modules.json")
            transformer_config = settings("sentence_bert_config.json")
            general = settings("config_sentence_transformers.json")
            kinds = [module["type"].rpartition(".")[2] for module in modules]
            tokenizer_config = settings("tokenizer_config.json")
            pooling = settings(f"{modules[1]['path']}/config.json")
        except (ValueError, LookupError, TypeError):
            return None
        modes = [pooling["pooling_mode"]] if "pooling_mode" in pooling else []
        modes += [name for name, is_on in pooling.items() if name.startswith("pooling_mode_") and is_on]
        positions = config.get("max_position_embeddings", 0)
        window = transformer_config.pop("max_seq_length", None)
        if not window:
            window = min(tokenizer_config.get("model_max_length", positions), positions)
        is_plain = (
            kinds in _MODULES
            and modules[0]["path"] == ""
            and all(module["type"].startswith("sentence_transformers.") for module in modules)
            and _TOKENIZERS.get(config.get("model_type"))
            == tokenizer_config.get("tokenizer_class", "").removesuffix("Fast")
            and config.get("hidden_act") == "gelu"
            and config.get("position_embedding_type", "absolute") == "absolute"
            and not config.keys() & {"auto_map", "quantization_config"}
            and not config.get("is_decoder")
            and tokenizer_config.get("truncation_side", "right") == "right"
            and all(_NEUTRAL.get(name) == value for name, value in transformer_config.items())
            and len(modes) == 1
            and str(modes[0]) in _POOLINGS
            and pooling.get("include_prompt", True)
            and not general.get("truncate_dim")
            and not (folder / "adapter_config.json").exists()
            and all((folder / name).is_file() for name in ("model.safetensors", "tokenizer.json"))
        )
        if not is_plain:
            return None
        return cls(
            folder=folder,
            config=config,
            pooling=_POOLINGS[modes[0]],
            is_normalised="Normalize" in kinds,
            max_seq_length=window,
            prompts=general.get("prompts") or {},
            default_prompt_name=general.get("default_prompt_name"),
            similarity_fn_name=general.get("similarity_fn_name") or "cosine",
        )

    def is_quicker_for(self, tokens: float) -> bool:
        """Tell whether encoding so many tokens here is quicker than importing sentence-transformers.

        Once imported, that library works about twice as fast.
        """
        weights = 12 * self.config["num_hidden_layers"] * self.config["hidden_size"] ** 2
        return tokens <= MOST_TOKENS and tokens * weights <= 2e11

    @cached_property
    def tokenizer(self) -> Any:
        """The stored tokenizer, with the changes that transformers makes to it when loading."""
        from tokenizers import Tokenizer, normalizers, pre_tokenizers

        tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        if self.config["model_type"] == "bert":
            tokenizer_config = json.loads((self.folder / "tokenizer_config.json").read_bytes())
            tokenizer.normalizer = normalizers.BertNormalizer(
                clean_text=True,
                handle_chinese_chars=tokenizer_config.get("tokenize_chinese_chars", True),
                strip_accents=tokenizer_config.get("strip_accents"),
                lowercase=tokenizer_config.get("do_lower_case", True),
            )
        else:
            parts = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
            tokenizer.pre_tokenizer = pre_tokenizers.Sequence(parts)
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    @cached_property
    def _weights(self) -> dict[str, Any]:
        """The model's weights by name, as float32.

        The table of words, which is most of the file, stays in the type that it was stored in.
        """
        import numpy as np
        from safetensors import deserialize

        weights = {}
        for name, stored in deserialize((self.folder / "model.safetensors").read_bytes()):
            if stored["dtype"] in _TYPES:
                array = np.frombuffer(stored["data"], _TYPES[stored["dtype"]]).reshape(stored["shape"])
                name = name.removeprefix("bert.").removeprefix("roberta.")
                weights[name] = array if "word_embeddings" in name else _widened(array)
        return weights

    def encode(self, texts: Sequence[str]) -> Any:
        """Return a float32 vector for each text, cutting a text that is too long for the model.

        The vectors have unit length, except those of a dot-product model that does not normalise.
        """
        import numpy as np

        vectors = np.empty((len(texts), self.config["hidden_size"]), "float32")
        for row, text in enumerate(texts):
            tokens = self.tokenizer.encode(text, add_special_tokens=False)
            tokens.truncate(self.max_seq_length - self.tokenizer.num_special_tokens_to_add(False))
            states = self._states(self.tokenizer.post_process(tokens).ids)
            vectors[row] = states[0] if self.pooling == "cls" else states.mean(0)
        if self.is_normalised or self.similarity_fn_name != "dot":
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        return vectors

    def _states(self, ids: list[int]) -> Any:
        """Run the model on one text's token ids, and return the last layer's state for each token."""
        import numpy as np

        weights = self._weights
        heads = self.config["num_attention_heads"]

        def dense(x: Any, name: str) -> Any:
            return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

        def normed(x: Any, name: str) -> Any:
            x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + self.config["layer_norm_eps"])
            return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

        def by_head(x: Any, name: str) -> Any:
            return dense(x, name).reshape(len(ids), heads, -1).transpose(1, 0, 2)

        first = self.config["pad_token_id"] + 1 if self.config["model_type"] == "xlm-roberta" else 0
        x = _widened(weights["embeddings.word_embeddings.weight"][ids])
        x += weights["embeddings.position_embeddings.weight"][first : first + len(ids)]
        x = normed(x + weights["embeddings.token_type_embeddings.weight"][0], "embeddings")
        for layer in (f"encoder.layer.{number}" for number in range(self.config["num_hidden_layers"])):
            query, key, value = (by_head(x, f"{layer}.attention.self.{part}") for part in ("query", "key", "value"))
            scores = query @ key.transpose(0, 2, 1) / query.shape[2] ** 0.5
            shares = np.exp(scores - scores.max(2, keepdims=True))
            attended = (shares @ value / shares.sum(2, keepdims=True)).transpose(1, 0, 2).reshape(x.shape)
            x = normed(x + dense(attended, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
            inner = _gelu(dense(x, f"{layer}.intermediate.dense"))
            x = normed(x + dense(inner, f"{layer}.output.dense"), f"{layer}.output")
        return x


def _widened(array: Any) -> Any:
    """Return an array as float32. An unsigned array holds bfloat16 values, each the upper half of a float32."""
    return (array.astype("<u4") << 16).view("<f4") if array.dtype.kind == "u" else array.astype("float32")


def _gelu(x: Any) -> Any:
    """Return GELU by formula 7.1.26 of Abramowitz and Stegun, which is as exact as float32. SciPy is slow to import."""
    import numpy as np

    t = 1 / (1 + 0.3275911 / 2**0.5 * np.abs(x))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    return (x + np.abs(x) * (1 - series * np.exp(-x * x / 2))) / 2
