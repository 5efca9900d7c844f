"""This part of `make gpu-check` runs the tune and annotate flows."""

import random
import time
from importlib.util import find_spec
from pathlib import Path

from arno import Context, flows, publish, step

COLOURS = {"rose": "red", "leaf": "green", "sea": "blue"}


@step(reuse=False)
def build_chat_model(ctx: Context, width: int, layers: int) -> None:
    """Write a Llama model with random weights, and a tokenizer that has a token for each byte."""
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    tokens = ["<end>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>").save_pretrained(ctx.out)
    torch.manual_seed(0)
    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "num_hidden_layers": layers}
    config = LlamaConfig(vocab_size=320, num_attention_heads=width // 64, eos_token_id=0, **sizes)
    LlamaForCausalLM(config).save_pretrained(ctx.out)


def write_rows(file: Path, count: int, seed: int) -> str:
    """Write a CSV file of `count` made-up texts, each with the colour of the thing it names, and return its path."""
    generator = random.Random(seed)
    things = generator.choices(list(COLOURS), k=count)
    rows = (f"{generator.randrange(10**6)} {thing},{COLOURS[thing]}\n" for thing in things)
    file.write_text("text,colour\n" + "".join(rows))
    return str(file)


def tune_and_annotate(folder: str, model: str | None, on_gpu: bool) -> list[tuple[str, bool, str]]:
    """Tune a language model by each method that can run here, and annotate a table with the model that LoRA tuned.

    Return a row for each check, with its name, whether it passed, and what was measured.
    """
    if not model:
        width, layers = (512, 8) if on_gpu else (64, 1)
        model = publish("base", {"model": build_chat_model(width, layers)})
    steps = 200 if on_gpu else 10
    count = 5000 if on_gpu else 20
    source = write_rows(Path(folder, "train.csv"), count=300, seed=0)
    columns = {"prompt_column": "text", "answer_column": "colour"}
    methods = ["lora"]
    if on_gpu:
        methods.append("full")
        if find_spec("bitsandbytes"):
            methods.append("qlora")
    rows = []
    for method in methods:
        start = time.monotonic()
        scores = flows.tune.body(source, method, model, method=method, max_steps=steps, **columns)["scores"]
        before = scores["base"]["loss"]
        after = scores["tuned"]["loss"]
        detail = (
            f"{steps} steps and the evaluation in {time.monotonic() - start:.0f} s, loss {before:.3f} to {after:.3f}"
        )
        rows.append((f"Language model, {method}", after < before, detail))
    new = write_rows(Path(folder, "new.csv"), count=count, seed=1)
    start = time.monotonic()
    done = flows.annotate.body(source=new, model="lora", choices=list(COLOURS.values()), truth_column="colour")
    detail = f"{count / (time.monotonic() - start):.0f} rows a second, accuracy {done['scores']['accuracy']:.3f}"
    return [*rows, ("Annotation", not done["failed"], detail)]
