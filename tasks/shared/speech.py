"""The words of a recording with their times, by Whisper."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from arno import Refused
from arno.documents import Document, Unreadable, recordings, subtitles
from arno.models import hub

DEFAULT_MODEL = "openai/whisper-small"
_RATE = 16_000
_SILENCE = 1e-3  # A share of full scale. Quieter sound is skipped, since Whisper makes up words in silence.


@lru_cache(maxsize=1)
def _loaded(folder: Path, on: str) -> tuple[Any, Any]:
    """Return Whisper's processor and model on the device `on`, cached. Raise Refused for another type of model."""
    import torch
    from transformers import AutoConfig, WhisperForConditionalGeneration, WhisperProcessor

    hub.quiet()
    kind = AutoConfig.from_pretrained(folder).model_type
    if kind != "whisper":
        raise Refused(
            f"--speech-model names a model of the type {kind}. Give a Whisper model, such as {DEFAULT_MODEL}."
        )
    precision = torch.float32 if on == "cpu" else torch.float16
    model = WhisperForConditionalGeneration.from_pretrained(folder, dtype=precision)
    return WhisperProcessor.from_pretrained(folder), model.to(on)


def transcribe(file: Path, folder: Path, on: str) -> Document:
    """Return a recording's words and their times as a document, using the Whisper model in `folder` on device `on`.

    Raise Unreadable if the sound cannot be decoded or holds no words.
    """
    import torch

    processor, model = _loaded(folder, on)
    window = processor.feature_extractor.n_samples
    sound = _sound(file)
    cues = []
    start = 0
    while start < len(sound):
        piece = sound[start : start + window]
        advance = window
        if abs(piece).max() > _SILENCE:
            features = processor(piece, sampling_rate=_RATE, return_tensors="pt").input_features.to(on, model.dtype)
            with torch.inference_mode():
                [segments] = model.generate(features, return_timestamps=True, return_segments=True)["segments"]
            segments = [each for each in segments if each["start"] * _RATE < len(piece)]
            # The window's end may cut the last sentence short, so the next window starts with it.
            if start + window < len(sound) and len(segments) > 1 and segments[-1]["start"] * _RATE > window / 4:
                advance = int(segments.pop()["start"] * _RATE)
            for each in segments:
                words = processor.decode(each["tokens"], skip_special_tokens=True)
                first = int(each["start"] * _RATE)
                end = int(each["end"] * _RATE)
                pause = _pause(piece[first : max(end, first + 1)])
                cues.append(((start + first + pause) / _RATE, words))
        start += advance
    document = subtitles.timed(cues)
    if not document.pages:
        raise Unreadable("empty", "Whisper hears no words in it.")
    return document


def _pause(sound: Any) -> int:
    """Return the number of samples before the voice begins. Whisper counts a pause as part of the next sentence."""
    return int((abs(sound) >= abs(sound).max() / 10).argmax())


def _sound(file: Path) -> Any:
    """Decode a recording to an array of mono samples at Whisper's rate. Raise Unreadable if decoding fails."""
    import numpy as np

    def frames() -> Iterator[Any]:
        """Yield the recording's frames, resampled."""
        import av

        resample = av.AudioResampler("flt", "mono", _RATE).resample
        with recordings.opened(file) as container:
            for frame in container.decode(audio=0):
                frame.pts = None
                yield from resample(frame)
        yield from resample(None)

    try:
        return np.concatenate([np.empty(0, "float32"), *(frame.to_ndarray()[0] for frame in frames())])
    except ValueError as error:  # its format changes midway
        raise Unreadable("damaged", f"Its sound cannot be decoded ({error}). Save it again.") from None
