"""The parameters that the built-in flows share. Each is a flag, and a field of a form in Prefect."""

import re
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from arno.documents.document_types import codec_named
from arno.text import trimmed
from arno.values import NAME_RULE, is_name

T = TypeVar("T")


def _trimmed(value: Any) -> Any:
    """Strip the space around a text, unless it is blank or an existing path. Return any other value unchanged."""
    return trimmed(value) if isinstance(value, str) else value


def _trimmed_or_none(value: Any) -> Any:
    """Return None for a blank text, and any other value as `_trimmed` gives it."""
    return None if isinstance(value, str) and not value.strip() else _trimmed(value)


def _name(text: str) -> str:
    """Return the text, and raise ValueError unless the text is a valid name to publish under."""
    if not is_name(text):
        raise ValueError(f"use {NAME_RULE}")
    return text


def _languages(text: str) -> str:
    """Return the text, and raise ValueError unless it has the form of Tesseract's language codes, such as ita+eng."""
    if not re.fullmatch(r"[\w+/]+", text):
        raise ValueError("give Tesseract's codes joined by +, as in ita+eng")
    return text


def _encoding(text: str) -> str:
    """Return the text, and raise ValueError unless it names an encoding."""
    if not codec_named(text):
        raise ValueError("give the name of an encoding, such as windows-1252, windows-1251, mac-roman or shift-jis")
    return text


Text = Annotated[str, Field(min_length=1), BeforeValidator(_trimmed)]
Optional = Annotated[T | None, BeforeValidator(_trimmed_or_none)]  # an empty box is None

Source = Annotated[Text, Field(description="a folder, a file or an s3:// URI of documents")]
Name = Annotated[Text, AfterValidator(_name), Field(description=f"the name to publish under: {NAME_RULE}")]
Model = Annotated[Text, Field(description="a hub name, NAME@REVISION, a folder or a release")]
Level = Literal["public", "internal", "restricted"]
Sensitivity = Annotated[Level, Field(description="the sensitivity of the source: public, internal or restricted")]
ChunkTokens = Annotated[
    Optional[Annotated[int, Field(ge=0)]],
    Field(description="the most tokens in a passage, or 0 for whole documents; by default the model's window"),
]
Precision = Annotated[
    Literal["float32", "bfloat16", "float16"],
    Field(description="the precision to embed in; bfloat16 and float16 suit a GPU"),
]
Server = Annotated[Optional[str], Field(description="a service, or an inference server of the site, to embed with")]
IdColumn = Annotated[Optional[str], Field(description="the column that names a row of a table")]
TextColumns = Annotated[Optional[list[str]], Field(description="the columns that hold a row's text")]
Encoding = Annotated[
    Optional[Annotated[str, AfterValidator(_encoding)]],
    Field(description="the encoding of the files that are not Unicode, such as windows-1252; by default it is guessed"),
]
Patterns = Optional[list[Annotated[str, BeforeValidator(_trimmed)]]]
Language = Annotated[
    Text, AfterValidator(_languages), Field(description="the language of scans, as Tesseract names it: ita, or ita+eng")
]
Lora = Annotated[bool, Field(description="tune a low-rank adapter, not every weight")]
Seed = Annotated[int, Field(description="the seed for the order of training and its dropout")]
LanguagePrecision = Annotated[
    Literal["auto", "float32", "bfloat16"],
    Field(description="the precision to compute in; auto is bfloat16 where the hardware has it"),
]
Count = Annotated[int, Field(ge=1)]
Gpus = Annotated[
    Optional[Count], Field(description="how many GPUs to use; by default as many as the model and the work need")
]
Reset = Annotated[Patterns, Field(description="settings to put back to their defaults, such as id-column")]


def required(what: str) -> Any:
    """Return the Field for a parameter that a form must ask for, though it follows one that has a default."""
    return Field(description=what, json_schema_extra={"must_be_given": True})


def remembered(what: str, first: object) -> Any:
    """Return the Field for a setting that stays as in the last run unless given. `first` is its initial value."""
    return Field(description=f"{what}; by default as in the last run, or else {first}")


RememberedSensitivity = Annotated[
    Optional[Level], remembered("the sensitivity of the source: public, internal or restricted", "internal")
]
