"""The site file's `[serving]` and `[runtimes.NAME]`."""

from typing import Literal

from pydantic import Field

from arno.values import Settings

BUILT_IN_RUNTIMES = ("vllm", "llama.cpp", "ollama", "transformers")
ModelKind = Literal["chat", "embeddings"]


class Serving(Settings):
    grow_seconds: float = Field(default=10, ge=0, description="how long demand must last before a replica is added")
    shrink_seconds: float = Field(default=300, ge=0, description="how long a replica must be spare before it is ended")
    wait_seconds: float = Field(
        default=25, ge=0, description="how long a request waits for a replica before it is told to try again later"
    )
    stall_seconds: float = Field(
        default=600, gt=0, description="how long a runtime may answer no request at all before it is taken for dead"
    )
    key_days: float = Field(default=90, gt=0, description="how long a person's key lasts")


class Runtime(Settings):
    """A program that serves a model through OpenAI's API."""

    program: str | None = Field(default=None, description="where a built-in runtime's program is, if not on `PATH`")
    options: tuple[str, ...] = Field(default=(), description="more words for its command line")
    env: str = Field(default="default", description="the targets' environment that has it, which may be an image")
    converter: str | None = Field(
        default=None, description="llama.cpp's `convert_hf_to_gguf.py`, if not beside `program` or on `PATH`"
    )
    command: tuple[str, ...] = Field(
        default=(), description="for any other server, its command, with `{model}` and either `{socket}` or `{port}`"
    )
    variables: dict[str, str] = Field(default={}, description="environment variables for it, which may hold the same")
    key_variable: str | None = Field(
        default=None, description="the variable from which a server at `{port}` takes the key that it is to require"
    )
    weights: Literal["folder", "gguf"] = Field(default="folder", description="what `{model}` is: `folder` or `gguf`")
    serves: tuple[ModelKind, ...] = Field(default=("chat",), description="what it serves: `chat`, `embeddings` or both")
