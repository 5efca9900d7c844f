"""The program that runs `transformers serve` at a Unix socket, with adapters and with answers held to a schema."""

import json
import os
import socket
import sys
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from transformers.cli.serve import Serve
from transformers.cli.serving.model_manager import ModelLoader

from arno.tasks.language import loading
from arno.tasks.service.stop_strings import generate_without_stop

_QUANTISATIONS = {"8bit": "bnb-8bit", "4bit": "bnb-4bit"}


class SchemaMask:
    """The logits processor that holds one answer to a JSON schema."""

    def __init__(self, vocabulary: Any, schema: dict[str, Any]) -> None:
        from llguidance import LLMatcher

        grammar = LLMatcher.grammar_from_json_schema(schema, defaults={"whitespace_pattern": " ?"})
        self.matcher = LLMatcher(vocabulary, grammar, log_level=0)
        if self.matcher.is_error():
            raise ValueError(f"A model cannot be held to this schema: {self.matcher.get_error()}")
        self.has_begun = False

    def __call__(self, ids: Any, scores: Any) -> Any:
        if self.has_begun:
            self.matcher.consume_token(int(ids[0, -1]))
        self.has_begun = True
        bits = np.frombuffer(self.matcher.compute_bitmask(), np.uint8)
        allowed = np.unpackbits(bits, count=scores.shape[1], bitorder="little").astype(bool)
        return scores.masked_fill(torch.from_numpy(~allowed).to(scores.device), -torch.inf)


class Loader(ModelLoader):
    """Loads a model whose `generate` also takes `arno_adapter` and `arno_schema`. Requests come one at a time."""

    adapters: dict[str, str]
    context: int

    def load_processor(self, model_id: str) -> Any:
        processor = super().load_processor(model_id)
        processor.chat_template = processor.chat_template or loading.PLAIN_TEMPLATE
        return processor

    def load_model_and_processor(self, *args: Any, **kwargs: Any) -> Any:
        from llguidance.hf import from_tokenizer

        model, processor = super().load_model_and_processor(*args, **kwargs)
        places = {name: f"adapter{number}" for number, name in enumerate(self.adapters)}
        for name, folder in self.adapters.items():
            model.load_adapter(folder, adapter_name=places[name])
        tokenizer = getattr(processor, "tokenizer", processor)
        ends = model.generation_config.eos_token_id or tokenizer.eos_token_id
        vocabulary = cache(partial(from_tokenizer, tokenizer, eos_token=ends))
        plain_generate = model.generate

        def generate(arno_adapter: str = "", arno_schema: str = "null", **options: Any) -> Any:
            if arno_adapter:
                model.enable_adapters()
                model.set_adapter(places[arno_adapter])
            elif places:
                model.disable_adapters()
            if schema := json.loads(arno_schema):
                options["logits_processor"] = [SchemaMask(vocabulary(), schema)]
            room = self.context - options["input_ids"].shape[-1]
            options["max_new_tokens"] = min(options["max_new_tokens"], room)
            return generate_without_stop(plain_generate, tokenizer, options)

        model.generate = generate
        return model, processor


class ServeAtSocket(Serve):
    """`transformers serve` with this module's `Loader`, listening at a Unix socket in place of a port."""

    def __init__(self, order: dict[str, Any]) -> None:
        self.order = order
        precision = order["precision"]
        on = "cuda" if order["gpus"] else "cpu"
        dtype = loading.dtype_for("auto" if precision in _QUANTISATIONS else precision, on)
        self.loader_options = {
            "device": "auto" if order["gpus"] > 1 else on,
            "dtype": str(dtype).removeprefix("torch."),
            "quantization": _QUANTISATIONS.get(precision),
        }
        # Its answers name the model by the folder that it was loaded from.
        os.symlink(order["weights"], order["service"])
        super().__init__(order["service"], max_model_len=order["context"], log_level="error", **self.loader_options)

    def run(self, *_: Any) -> None:
        self.loader = Loader(**self.loader_options)
        self.loader.adapters = self.order["adapters"]
        self.loader.context = self.order["context"]
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(self.order["socket"])
        super().run(listener)


if __name__ == "__main__":
    ServeAtSocket(json.loads(sys.argv[1]))
