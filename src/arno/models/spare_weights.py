"""The second copies of a model's weights, which some publishers add for their own runtimes."""

from fnmatch import fnmatchcase

from arno.ref import File, Ref

# Mistral's copy lies beside the shards, and that of gpt-oss and of Llama in a folder.
PATTERNS = ["consolidated*.safetensors", "consolidated*.safetensors.index.json", "original/*", "metal/*"]


def is_spare(path: str) -> bool:
    """Tell whether a path within a model's folder belongs to a second copy of the weights."""
    return any(fnmatchcase(path, pattern) for pattern in PATTERNS)


def files_without(model: Ref) -> list[File]:
    """Return a model's files, without any second copy of its weights."""
    return [file for file in model.files() if not is_spare(file.path.removeprefix(f"{model.subpath}/"))]


def size_without(model: Ref) -> int:
    """Return a model's size in bytes, without any second copy of its weights."""
    return sum(file.size for file in files_without(model))
