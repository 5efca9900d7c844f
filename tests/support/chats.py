"""These helpers make a tiny chat model, conversations for it, and a chat server that misbehaves on request."""

import json
import random
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.corpora import WORDS

TEMPLATE = (
    "{% for m in messages %}{{ '<|start|>' + m['role'] + '\n' + m['content'] + '<|end|>' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|start|>assistant\n' }}{% endif %}"
)
COLOURS = dict(zip(WORDS, ("red", "green", "blue"), strict=False))


def pairs(count, seed=0):
    """Return `count` pairs of a made-up prompt and its answer, a colour that follows from the prompt's last word."""
    generator = random.Random(seed)
    cues = [generator.choice(list(COLOURS)) for _ in range(count)]
    return [(" ".join([*generator.choices(WORDS[3:], k=3), cue]), COLOURS[cue]) for cue in cues]


def write_chats(file, count):
    """Write `count` conversations of one prompt and its answer to a JSONL file."""
    lines = []
    for prompt, answer in pairs(count):
        messages = [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]
        lines.append(json.dumps({"messages": messages}) + "\n")
    file.write_text("".join(lines))


def write_chat_model(folder):
    """Write a tiny Llama model with random weights to `folder`, with a tokenizer and a chat template."""
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    options = {"special_tokens": ["<|end|>", "<|start|>"], "initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    texts = [" " + " ".join(WORDS), *COLOURS.values(), "user", "assistant"]
    backend.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=512, show_progress=False, **options))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|end|>", chat_template=TEMPLATE)
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 128}
    config = LlamaConfig(vocab_size=512, max_position_embeddings=512, eos_token_id=0, initializer_range=0.1, **sizes)
    LlamaForCausalLM(config).save_pretrained(folder)


def completion(text, finish_reason="stop"):
    """Return the body with which a chat server answers `text`."""
    return {"choices": [{"message": {"content": text}, "finish_reason": finish_reason}]}


@contextmanager
def chat_server(reply, whole_body=False):
    """Yield the server's address, and the bodies of the requests that it gets.

    `reply` is given the last message's content, or the whole body. It returns a text, a completion or a status.
    """
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            bodies.append(body)
            answer = reply(body if whole_body else body["messages"][-1]["content"])
            self.send_response(answer if isinstance(answer, int) else 200)
            self.end_headers()
            if isinstance(answer, int):
                response = {"error": "its own words"}
            elif isinstance(answer, dict):
                response = answer
            else:
                response = completion(answer)
            self.wfile.write(json.dumps(response).encode())

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", bodies
        server.shutdown()
