"""De-identify restricted notes on the desk, wait for an approval, then embed them on the pool.

arno run examples/notes.py --folder /vast/clinical/notes --roster /vast/clinical/roster.txt

The rules are an illustration, not a validated method. They miss addresses, ages, misspelt names and much else, so the
approver must read the output.
"""

import re
from collections import Counter
from typing import Annotated, Any

from pydantic import Field

from arno import Context, Needs, Ref, Refused, declassify, flow, publish, source, step, tasks

MONTH = (
    "(?:gennaio|febbraio|marzo|aprile|maggio|giugno|luglio|agosto|settembre|ottobre|novembre|dicembre|"
    "january|february|march|april|may|june|july|august|september|october|november|december)"
)
# In this order, since a phone number's rule would take part of a date or of a record number.
RULES = {
    "EMAIL": r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+",
    "FISCAL_CODE": r"\b[A-Z]{6}[\dL-V]{2}[A-Z][\dL-V]{2}[A-Z][\dL-V]{3}[A-Z]\b",
    "RECORD": r"\b(?:MRN|record|cartella(?: clinica)?)\s*(?:number|numero|no?\.?|n°)?[\s:#]*[A-Z]*-?\d[\w/-]*",
    "DATE": r"(?<![\d./-])(?:\d{4}-\d\d-\d\d|\d\d?[./-]\d\d?[./-](?:\d{4}|\d\d))(?![./-]?\d)"
    rf"|\b\d\d?(?:st|nd|rd|th|°)?\s+{MONTH}\b(?:\s+\d{{4}})?|\b{MONTH}\s+(?:\d\d?(?:st|nd|rd|th)?,?\s+)?\d{{4}}\b",
    "PHONE": r"\+?\(?\d(?:[ ()./-]{0,2}\d){7,}",
}
# An hour is long by the site's policy, so the step leaves the desk. Give your own corpus's figure.
ON_THE_POOL = Needs(memory="2GB", gpus=1, gpu_memory="8GB", cpu_ok=True, minutes=60, resumable=True)


def scrub(text: str, names: list[str], found: Counter[str]) -> str:
    rules = RULES | {"NAME": rf"\b(?:{'|'.join(map(re.escape, names))})\b"}
    for kind, pattern in rules.items():
        text, count = re.subn(pattern, f"[{kind}]", text, flags=re.IGNORECASE)
        found[kind] += count
    return text


@step(needs=Needs(memory="500MB"))
def deidentify(ctx: Context, notes: Ref, roster: Ref) -> dict[str, int]:
    """Gives how often each rule applied. The notes are numbered, since a file's name may identify someone too."""
    with ctx.open(roster, "r") as file:
        names = sorted(set(re.findall(r"[^\W\d_]{2,}", file.read())))
    if not names:
        raise Refused("The roster has no names. Give a text file with one person on each line.")
    if not (files := sorted(ctx.path(notes).rglob("*.txt"))):
        raise Refused("There are no notes. Give a folder of .txt files.")
    found = Counter[str]()
    for number, note in enumerate(files, 1):
        clean = scrub(note.read_text(encoding="utf-8-sig"), names, found)
        (ctx.out / f"note-{number:06}.txt").write_text(clean, encoding="utf-8")
    return dict(found)


@flow
def notes(
    folder: Annotated[str, Field(description="restricted notes, as UTF-8 .txt files")],
    roster: Annotated[str, Field(description="a text file of the names to remove, one person on each line")],
    name: str = "notes",
    model: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
) -> dict[str, Any]:
    """De-identify, have that approved, embed and publish."""
    encoder = tasks.pin_model(model)
    scrubbed = deidentify(source(folder, "restricted"), source(roster, "restricted"))
    # Reading scrubbed.value here would make the rest of the run restricted.
    clean = declassify(scrubbed, "internal", "Simple rules removed identifiers, and may have missed some. Read it.")
    corpus = tasks.ingest(clean, encoder)
    vectors = tasks.embed.with_options(needs=ON_THE_POOL)(corpus, encoder)
    release = publish(name, {"passages": corpus / "passages", "vectors": vectors / "vectors", "model": encoder})
    return {"release": release, "removed": clean.value, "passages": vectors.value["passages"]}
