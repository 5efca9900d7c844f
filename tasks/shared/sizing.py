"""The needs of the built-in steps, from the size of the model and of the corpus.

These are first guesses, which recorded peaks and durations correct. Durations assume one desk-side GPU.
"""

import os
from typing import Any

from arno import Needs, Ref

GB = 10**9
_OPERATIONS_A_MINUTE = 60 * 5e12


def cores() -> int:
    """Return the number of cores to ask for: as many as this process may use, up to 8."""
    return min(8, len(os.sched_getaffinity(0)))


def _minutes(model: Ref, tokens: float) -> float:
    """Estimate the minutes to encode some tokens, at about two operations for each four-byte weight and token."""
    return round(1 + model.size / 2 * tokens / _OPERATIONS_A_MINUTE, 1)


def _on_gpu(model: Ref, copies: float, minutes: float, memory: int = 0, resumable: bool = False) -> Needs:
    """Return the needs of a step that prefers one GPU, with room there for `copies` times the model's size.

    `memory` is the bytes of main memory to add to what the model takes.
    """
    return Needs(
        cpus=cores(),
        memory=2 * GB + 2 * model.size + memory,
        gpus=1,
        gpu_memory=int(2 * GB + copies * model.size),
        cpu_ok=True,
        minutes=minutes,
        resumable=resumable,
    )


def for_ingest(model: Ref) -> Needs:
    """Estimate the memory that the ingest step needs, from the model's size."""
    return Needs(memory=GB + 2 * model.size)


def _for_vectors(model: Ref, tokens: int, server: Any) -> Needs:
    """Estimate what embedding so many tokens needs: a few cores with a server, and otherwise a GPU if there is one."""
    minutes = _minutes(model, tokens)
    if server:
        return Needs(cpus=min(4, cores()), memory=GB + 2 * model.size, minutes=minutes, resumable=True)
    return _on_gpu(model, copies=1.5, minutes=minutes, resumable=True)


def for_embed(corpus: Ref, model: Ref, server: Any) -> Needs:
    """Estimate what embedding all of a corpus's passages needs."""
    return _for_vectors(model, corpus.value["tokens"], server)


def for_new_vectors(passages: list[Ref], kept: list[Ref], model: Ref, server: Any) -> Needs:
    """Estimate what embedding a collection's passages needs. If vectors are `kept`, only the newest passages count."""
    to_embed = passages[-1:] if kept else passages
    return _for_vectors(model, sum(ref.value["tokens"] for ref in to_embed), server)


def _on_cores(seconds: float, memory: int) -> Needs:
    """Return the needs of a resumable step that spreads `seconds` of one core's work over the cores."""
    return Needs(cpus=cores(), memory=memory, minutes=round(1 + seconds / 60 / cores(), 1), resumable=True)


def for_extract(files: Ref) -> Needs:
    """Return the needs of reading some files. A core reads about a megabyte of mixed documents a second."""
    return _on_cores(seconds=files.size / 1e6, memory=2 * GB)


def for_cut(texts: list[Ref], kept: list[Ref], model: Ref) -> Needs:
    """Estimate what cutting texts into passages needs. If passages are `kept`, only the newest texts count."""
    to_cut = texts[-1:] if kept else texts
    characters = sum(ref.value["characters"] for ref in to_cut)
    return _on_cores(seconds=characters / 5e5, memory=2 * GB + 2 * model.size)


def for_transcribe(files: Ref, model: Ref) -> Needs:
    """Return the needs of transcribing some recordings.

    A megabyte is at most a few minutes of compressed speech. An hour of decoded sound takes half a gigabyte.
    """
    return _on_gpu(model, copies=2, minutes=round(1 + files.size / 1e7, 1), memory=2 * GB, resumable=True)


def for_finetune(corpus: Ref, model: Ref, epochs: int, lora: bool) -> Needs:
    """Return the needs of tuning a model.

    Memory holds the weights, the gradients, Adam's two moments and the activations. Each pair is two passages, which go
    forward and back.
    """
    sizes = corpus.value
    tokens = epochs * sizes["queries"]["train"] * 2 * 3 * sizes["tokens"] / sizes["passages"]
    copies = 6 if lora else 10
    return _on_gpu(model, copies, minutes=_minutes(model, tokens), memory=2 * GB + 4 * model.size, resumable=True)


def for_evaluate(corpus: Ref, models: dict[str, Ref]) -> Needs:
    """Return the needs of scoring some models, with BM25's index held in memory."""
    largest = max(models.values(), key=lambda model: model.size)
    return _on_gpu(largest, copies=3, minutes=_minutes(largest, 0), memory=40 * corpus.value["tokens"])
