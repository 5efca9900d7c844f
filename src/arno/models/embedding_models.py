"""Loading an embedding model, and encoding with its own prompts."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from arno.errors import Refused
from arno.models import hub
from arno.models.plain_bert import PlainBert
from arno.ref import Ref

Role = Literal["query", "document"]
PRECISIONS = ("float32", "bfloat16", "float16")
_PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}
_BLOCK = 512
_TOKENS_A_BATCH = (512, 32768)  # on a CPU, whose cache a small batch stays in, and on a GPU


def require_stack() -> None:
    """Refuse unless sentence-transformers is installed."""
    if not find_spec("sentence_transformers"):
        raise Refused("This needs the model stack: install Arno with its ml extra. In a clone: pip install '.[ml]'")


def load(folder: Path, on: str = "cpu", precision: str = "float32") -> Any:
    """Load the SentenceTransformer in a local folder onto the device `on`. Refuse a model that cannot be loaded."""
    import torch
    from sentence_transformers import SentenceTransformer

    hub.quiet()
    try:
        dtype = getattr(torch, precision)
        options = {"dtype": dtype}  # and not that of the stored weights
        return SentenceTransformer(str(folder), device=on, local_files_only=True, model_kwargs=options).to(dtype)
    except (OSError, ValueError) as error:
        raise Refused(f"The model in {folder} cannot be loaded: {error}") from None


class Model:
    """An embedding model, for cutting and encoding texts. Threads may share it.

    It imports sentence-transformers only if it must.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._plain = PlainBert.load(folder)
        self._loaded: dict[tuple[str, str], Any] = {}
        self._lock = threading.RLock()  # the library sets its tokenizer's options at each call
        settings = self._plain or self.library()
        self.prompts = {role: prompt(settings, role) for role in ("query", "document")}
        self.is_cosine = is_cosine(settings)
        self.window = settings.max_seq_length

    def library(self, on: str = "cpu", precision: str = "float32") -> Any:
        """Return this model as a SentenceTransformer on the device `on`, which is loaded on first use and then kept."""
        with self._lock:
            if (on, precision) not in self._loaded:
                self._loaded[on, precision] = load(self._folder, on, precision)
            return self._loaded[on, precision]

    @cached_property
    def tokenizer(self) -> Any:
        """The model's tokenizer, from the library `tokenizers`. It neither pads nor truncates."""
        if self._plain:
            return self._plain.tokenizer
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(self.library().tokenizer.backend_tokenizer.to_str())
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    def encode(self, texts: Sequence[str], role: Role, on: str | None = None, precision: str = "float32") -> Any:
        """Return a vector for each query or document, such that the dot product is the model's similarity.

        A plain BERT model runs in NumPy, ignoring `precision`, unless `on` names a device. Otherwise
        sentence-transformers makes the vectors, by default on the CPU.
        """
        if self._plain and not on:
            return self._plain.encode([self.prompts[role] + text for text in texts])
        with self._lock:
            return encode(self.library(on or "cpu", precision), texts, role)


@lru_cache(maxsize=2)
def kept(model: Ref) -> Model:
    """Return the `Model` that a Ref holds. The two models that were used last stay loaded in this process."""
    return Model(model.path())


def prompt(model: Any, role: Role) -> str:
    """Return the text that a model wants before each query, or before each document."""
    names = (*_PROMPT_NAMES[role], model.default_prompt_name)
    return next(filter(None, map(model.prompts.get, names)), "")


def is_cosine(model: Any) -> bool:
    """Tell whether a model's vectors are compared by cosine, as those of all but dot-product models are here."""
    return model.similarity_fn_name != "dot"


def encode(model: Any, texts: Sequence[str], role: Role) -> Any:
    """Encode texts with a SentenceTransformer and its prompt for `role`, and return a NumPy row for each text.

    The dot product of two rows is the model's similarity.
    """
    import torch
    from sentence_transformers.util import batch_to_device

    order = sorted(range(len(texts)), key=lambda row: -len(texts[row]))
    blocks = [order[start : start + _BLOCK] for start in range(0, len(order), _BLOCK)]
    rows = []
    found = []
    cpu_budget, gpu_budget = _TOKENS_A_BATCH
    budget = cpu_budget if model.device.type == "cpu" else gpu_budget

    def tokenised(block: list[int]) -> list[tuple[list[int], Any]]:
        features = model.preprocess([texts[row] for row in block], prompt=prompt(model, role), task=role)
        return list(_batches(block, features, budget))

    model.eval()
    with ThreadPoolExecutor(1) as pool, torch.inference_mode():
        ahead = [pool.submit(tokenised, block) for block in blocks[:1]]
        for number in range(len(blocks)):  # the next block is tokenised while the model runs
            ahead += [pool.submit(tokenised, block) for block in blocks[number + 1 : number + 2]]
            for chosen, features in ahead.pop(0).result():
                rows += chosen
                found.append(model(batch_to_device(features, model.device), task=role)["sentence_embedding"].clone())
        if not found:
            return torch.empty(0, model.get_embedding_dimension()).numpy()
        vectors = torch.cat(found)[:, : model.truncate_dim].float().cpu()
        vectors = vectors[torch.tensor(rows).argsort()]  # back in the order of `texts`
        return (torch.nn.functional.normalize(vectors, dim=1) if is_cosine(model) else vectors).numpy()


def _batches(block: list[int], features: Any, budget: int) -> Iterator[tuple[list[int], Any]]:
    """Yield batches of texts of like length, each within a budget of tokens and with no needless padding."""
    mask = features.get("attention_mask")
    if mask is None or mask.dim() != 2:  # a model that pads nothing
        yield block, features
        return
    lengths, order = mask.sum(1).sort(descending=True, stable=True)
    start = 0
    while start < len(block):
        longest = max(1, int(lengths[start]))
        end = start + max(1, budget // longest)
        chosen = order[start:end]
        columns = mask[chosen].any(0)
        batch = {}
        for name, feature in features.items():
            is_per_token = getattr(feature, "shape", None) == mask.shape
            batch[name] = feature[chosen][:, columns] if is_per_token else feature
        yield [block[row] for row in chosen.tolist()], batch
        start = end
