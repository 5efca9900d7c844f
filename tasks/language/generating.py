"""A loaded language model that answers prompts in batches, and reads the prompts' common start only once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from arno import Context, Ref, Refused
from arno.tasks.language import language_needs, loading
from arno.tasks.shared.models import device

_TOKENS_A_BATCH = {"cpu": 8192, "cuda": 32768}
_ROWS_A_BATCH = {"cpu": 32, "cuda": 256}
_SCORED_TOKENS = {"cpu": 1024, "cuda": 4096}  # Each token has a score for every word of the vocabulary.
_SHORTEST_SHARED = 8


class Answer(NamedTuple):
    """The text that a model wrote for one prompt."""

    text: str
    is_whole: bool  # Whether the answer ended by itself, and not at the limit of tokens.


def spread(ctx: Context, model: Ref, load: Callable[[], Any], work: Callable[[Any], Any], items: Iterable[Any]) -> Any:
    """Apply `work` to each item through `ctx.map`, where `work` uses a model that `load` keeps in the process.

    A model that is split over several GPUs takes the items one after another, in this process.
    """
    if language_needs.is_split(model):
        return list(map(work, items))
    if not ctx.gpus:
        load()  # The processes of the map then share the model's memory.
    return ctx.map(work, items)


@lru_cache(maxsize=1)
def kept(model: Ref, precision: str) -> "Writer":
    """Return a Writer for the model, which this process keeps until it is asked for another."""
    ctx = Context.current()
    return Writer.of(ctx.path(model), device(ctx), precision)


class Writer:
    """A language model with its tokenizer, which writes answers and scores given ones."""

    def __init__(self, network: Any, tokenizer: Any) -> None:
        self.network = network.eval()
        self.tokenizer = tokenizer
        self.on = network.device.type
        self.window = loading.window_of(network.config)
        config = network.config.get_text_config()
        model_ends = network.generation_config.eos_token_id
        if not isinstance(model_ends, list):
            model_ends = [model_ends]
        self.ends = [token for token in (tokenizer.eos_token_id, *model_ends) if token is not None]
        # A model's own settings may ask for sampling or penalties, which would make two runs differ.
        network.generation_config = type(network.generation_config)(
            eos_token_id=self.ends, pad_token_id=tokenizer.pad_token_id
        )
        # When prompts share a start, padding lies between that start and the rest. Only full attention passes over it.
        layers = getattr(config, "layer_types", None) or [getattr(config, "sliding_window", None) or "full_attention"]
        self._can_share = set(layers) == {"full_attention"} and hasattr(config, "num_attention_heads")
        self._read_start = lru_cache(maxsize=1)(self._cache_of)
        self._matcher = lru_cache(maxsize=2)(self._matcher_of)

    @classmethod
    def of(cls, folder: Path, on: str, precision: str) -> "Writer":
        """Load the model in `folder` onto the kind of device that `on` names, "cpu" or "cuda"."""
        network = loading.causal(folder, loading.dtype_for(precision, on), device_map=loading.device_map(on))
        return cls(network, loading.tokenizer_of(folder))

    def answers(self, prompts: Sequence[list[int]], most: int, grammar: str = "", seed: int = 0) -> list[Answer]:
        """Return an answer of at most `most` tokens to each prompt, held to `grammar` if one is given.

        The likeliest token is always chosen, unless a `seed` above 0 asks for a sample.
        """
        found: dict[int, Answer] = {}
        shared = self._shared(prompts)
        for rows in self._batches([len(prompt) + most for prompt in prompts], _TOKENS_A_BATCH[self.on]):
            constraint = self.constraint(grammar, len(rows))
            opening = constraint.opening if constraint else []
            inputs = self._inputs([prompts[row] + opening for row in rows], shared)
            found |= dict(zip(rows, self.generate(inputs, most, constraint, seed), strict=True))
        return [found[row] for row in range(len(prompts))]

    def generate(self, inputs: Any, most: int, constraint: Any, seed: int) -> list[Answer]:
        """Return the answers to one batch of inputs, each decoded up to its first end token."""
        import torch

        torch.manual_seed(seed)
        width = inputs["input_ids"].shape[1]
        options: dict[str, Any] = {"max_new_tokens": max(1, min(most, self.window - width)), "do_sample": bool(seed)}
        if constraint:
            options |= {"logits_processor": [constraint.mask], "stopping_criteria": [constraint.advance]}
        with torch.inference_mode():
            rows = self.network.generate(**inputs, **options, use_cache=True)[:, width:].tolist()
        found = []
        for row, ids in enumerate(constraint.written if constraint else rows):
            end = next((position for position, token in enumerate(ids) if token in self.ends), None)
            text = self.tokenizer.decode(ids[:end], skip_special_tokens=True, clean_up_tokenization_spaces=False)
            is_whole = constraint.is_whole(row) if constraint else end is not None
            found.append(Answer(text.strip(), is_whole))
        return found

    def losses(self, pairs: Sequence[tuple[list[int], list[int]]]) -> list[float]:
        """Return, for each prompt and answer, the negative log-likelihood summed over the answer's tokens."""
        import torch

        found: dict[int, float] = {}
        shared = self._shared([prompt for prompt, _ in pairs])
        lengths = [len(prompt) + len(answer) - len(shared) for prompt, answer in pairs]
        for rows in self._batches(lengths, _SCORED_TOKENS[self.on]):
            inputs = self._inputs([pairs[row][0] + pairs[row][1] for row in rows], shared)
            inputs["position_ids"] = (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)[:, len(shared) :]
            ids = inputs["input_ids"][:, len(shared) :]
            inputs["input_ids"] = ids
            longest_answer = max(len(pairs[row][1]) for row in rows)
            with torch.inference_mode():
                logits = self.network(**inputs, logits_to_keep=1 + longest_answer).logits
            for in_batch, row in enumerate(rows):
                answer_length = len(pairs[row][1])
                scores = logits[in_batch, -answer_length - 1 : -1].float()  # Each position predicts the next token.
                answer = ids[in_batch, -answer_length:]
                found[row] = torch.nn.functional.cross_entropy(scores, answer.to(scores.device), reduction="sum").item()
        return [found[row] for row in range(len(pairs))]

    def constraint(self, grammar: str, rows: int) -> Any:
        """Return a Constraint that holds a batch of so many rows to `grammar`, or None if the grammar is empty."""
        from arno.tasks.language.constraint import Constraint

        return Constraint(self._matcher(grammar), rows) if grammar else None

    @cached_property
    def _vocabulary(self) -> Any:
        """The tokenizer in llguidance's form. Refused is raised if llguidance cannot use the tokenizer."""
        from llguidance.hf import from_tokenizer

        try:
            return from_tokenizer(self.tokenizer, eos_token=list(dict.fromkeys(self.ends)))
        except ValueError as error:
            raise Refused(f"This model's tokenizer cannot be held to a schema: {error}") from None

    def _matcher_of(self, grammar: str) -> Any:
        """Return a matcher that holds one answer to `grammar`. Raise Refused if llguidance rejects the grammar."""
        from llguidance import LLMatcher

        matcher = LLMatcher(self._vocabulary, grammar, log_level=0)
        if matcher.is_error():
            raise Refused(f"A model cannot be held to this schema: {matcher.get_error()}")
        return matcher

    def _batches(self, lengths: list[int], tokens: int) -> Iterator[list[int]]:
        """Yield batches of row numbers, the longest rows first, so that the rows of a batch are of like length.

        A batch has at most `tokens` tokens with its padding, unless a single row is longer than that.
        """
        order = sorted(range(len(lengths)), key=lambda row: -lengths[row])
        while order:
            count = max(1, min(_ROWS_A_BATCH[self.on], tokens // lengths[order[0]]))
            yield order[:count]
            order = order[count:]

    def _shared(self, prompts: Sequence[list[int]]) -> tuple[int, ...]:
        """Return the tokens that all the prompts start with, or none if reading them once is not possible or useful."""
        if not self._can_share or len(prompts) < 2:
            return ()
        length = loading.shared_length([prompt[:-1] for prompt in prompts])
        return tuple(prompts[0][:length]) if length >= _SHORTEST_SHARED else ()

    def _cache_of(self, start: tuple[int, ...]) -> Any:
        """Return the model's attention cache after it has read the tokens `start`."""
        import torch

        with torch.inference_mode():
            ids = torch.tensor([start], device=self.network.device)
            return self.network(input_ids=ids, use_cache=True, logits_to_keep=1).cache

    def _inputs(self, rows: list[list[int]], shared: tuple[int, ...]) -> dict[str, Any]:
        """Return the model's inputs for a batch, with each row padded between the `shared` start and its own tokens."""
        import torch

        width = max(map(len, rows))
        cut = len(shared)
        place = self.network.device
        ids = [[*shared, *[self.tokenizer.pad_token_id] * (width - len(row)), *row[cut:]] for row in rows]
        mask = [[1] * cut + [0] * (width - len(row)) + [1] * (len(row) - cut) for row in rows]
        inputs = {"input_ids": torch.tensor(ids, device=place), "attention_mask": torch.tensor(mask, device=place)}
        if shared:
            with torch.inference_mode():
                inputs["cache"] = deepcopy(self._read_start(shared))
                inputs["cache"].batch_repeat_interleave(len(rows))
        return inputs
