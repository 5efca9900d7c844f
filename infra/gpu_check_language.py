"""The part of `make gpu-check` that runs the tune and annotate flows."""

import random
import time
from importlib.util import find_spec
from pathlib import Path

from arno import Context, flows, publish, step

COLOURS = {"rose": "red", "leaf": "green", "sea": "blue"}


@step(reuse=False)
def build_chat_model(ctx: Context, width: int, layers: int) -> None:
    """A Llama with random weights, which reads bytes."""
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    tokens = ["<end>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>").save_pretrained(ctx.out)
    torch.manual_seed(0)
    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "num_hidden_layers": layers}
    config = LlamaConfig(vocab_size=320, num_attention_heads=width // 64, eos_token_id=0, **sizes)
    LlamaForCausalLM(config).save_pretrained(ctx.out)


def write_rows(file: Path, count: int, seed: int) -> str:
    generator = random.Random(seed)
    things = generator.choices(list(COLOURS), k=count)
    rows = (f"{generator.randrange(10**6)} {thing},{COLOURS[thing]}\n" for thing in things)
    file.write_text("text,colour\n" + "".join(rows))
    return str(file)


def tune_and_annotate(folder: str, model: str | None, on_gpu: bool) -> list[tuple[str, bool, str]]:
    model = model or publish("base", {"model": build_chat_model(*((512, 8) if on_gpu else (64, 1)))})
    steps, count, rows = *((200, 5000) if on_gpu else (10, 20)), []
    source, columns = (
        write_rows(Path(folder, "train.csv"), 300, 0),
        {"prompt_column": "text", "answer_column": "colour"},
    )
    for method in ("lora", *(["full"] + ["qlora"] * bool(find_spec("bitsandbytes"))) * on_gpu):
        start = time.monotonic()
        scores = flows.tune.body(source, method, model, method=method, max_steps=steps, **columns)["scores"]
        before, after = scores["base"]["loss"], scores["tuned"]["loss"]
        detail = (
            f"{steps} steps and the evaluation in {time.monotonic() - start:.0f} s, loss {before:.3f} to {after:.3f}"
        )
        rows.append((f"Language model, {method}", after < before, detail))
    new, start = write_rows(Path(folder, "new.csv"), count, 1), time.monotonic()
    done = flows.annotate.body(source=new, model="lora", choices=list(COLOURS.values()), truth_column="colour")
    detail = f"{count / (time.monotonic() - start):.0f} rows a second, accuracy {done['scores']['accuracy']:.3f}"
    return [*rows, ("Annotation", not done["failed"], detail)]
