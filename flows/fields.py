"""The parameters that the built-in flows share. Each is a flag, and a field of a form in Prefect."""

from typing import Annotated, Literal

from pydantic import Field

Source = Annotated[str, Field(description="a folder, a file or an s3:// URI of documents", min_length=1)]
Name = Annotated[str, Field(description="the name to publish under", pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")]
Model = Annotated[str, Field(description="a hub name, NAME@REVISION or a folder", min_length=1)]
Sensitivity = Annotated[Literal["public", "internal", "restricted"], Field(description="of the source")]
ChunkTokens = Annotated[
    int | None, Field(description="the longest passage; 0 keeps documents whole, and unset fills the window", ge=0)
]
Precision = Annotated[
    Literal["float32", "bfloat16", "float16"], Field(description="for embedding; the last two suit a GPU")
]
Server = Annotated[str | None, Field(description="an inference server of the site file, to embed with")]
IdColumn = Annotated[str | None, Field(description="the column that names a row of a table")]
TextColumns = Annotated[list[str] | None, Field(description="the columns that hold a row's text")]
Language = Annotated[str, Field(description="of scans, as Tesseract names it: ita, or ita+eng", pattern=r"^[\w+/]+$")]
Lora = Annotated[bool, Field(description="tune a low-rank adapter, not every weight")]
Seed = Annotated[int, Field(description="for the order of training and its dropout")]
