"""This script labels a table one row at a time: plain_annotation.py ROWS.csv PROMPT SCHEMA MODEL_OR_URL

It prints the seconds of the loop alone, and the answers.
"""

import csv
import json
import sys
import time

file, prompt, schema, model = sys.argv[1:]

if "://" in model:
    import httpx

    client = httpx.Client(timeout=300)

    def ask(messages):
        """Return the server's answer to a chat, which follows the schema."""
        form = {"type": "json_schema", "json_schema": {"name": "labels", "schema": json.loads(schema)}}
        body = {"model": "m", "messages": messages, "temperature": 0, "max_tokens": 256, "response_format": form}
        return client.post(f"{model}/v1/chat/completions", json=body).json()["choices"][0]["message"]["content"]
else:
    import numpy as np
    import torch
    from llguidance import LLMatcher
    from llguidance.hf import from_tokenizer
    from transformers import AutoModelForCausalLM, AutoTokenizer

    dtype = torch.bfloat16 if torch.cpu.get_capabilities().get("amx_bf16") else torch.float32
    network = AutoModelForCausalLM.from_pretrained(model, dtype=dtype)
    tokenizer = AutoTokenizer.from_pretrained(model)
    options = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    fresh = LLMatcher(from_tokenizer(tokenizer), LLMatcher.grammar_from_json_schema(schema, overrides=options))

    def ask(messages):
        """Return the local model's answer to a chat, which follows the schema."""
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        matcher = fresh.deep_copy()
        start = inputs.input_ids.shape[1]

        def mask(ids, scores):
            """Return the scores of the next token, with those that the schema forbids set to minus infinity."""
            matcher.consume_tokens(ids[0, start:][-1:].tolist())
            allowed = np.frombuffer(matcher.compute_logit_bias(), np.uint8)[: scores.shape[1]]
            return scores.masked_fill(torch.from_numpy(allowed == 0), -torch.inf)

        written = network.generate(**inputs, max_new_tokens=256, do_sample=False, logits_processor=[mask])
        return tokenizer.decode(written[0, start:], skip_special_tokens=True)


with open(file, newline="") as lines:
    texts = [row["text"] for row in csv.DictReader(lines)]
began = time.perf_counter()
answers = [json.loads(ask([{"role": "user", "content": f"{prompt}\n\n{text}"}])) for text in texts]
print(json.dumps({"seconds": time.perf_counter() - began, "answers": answers}))
