"""Making the permanent link to a passage, which the portal follows."""

import hashlib
from urllib.parse import urlencode

from arno.collection import word_sketches
from arno.collection.origins import Origins
from arno.collection.search.hits import Hit

_IN_LINK = 16  # characters of a digest


def digest_of(text: str) -> str:
    """Return the SHA-256 of a passage's text, in hexadecimal."""
    return hashlib.sha256(text.encode()).hexdigest()


def of_document(hit: Hit, version: Origins) -> dict[str, str]:
    """Return the parameters that name a hit's document. The digest of its file finds it after a renaming."""
    fields = {"id": hit.id}
    if hit.source != hit.id:
        fields["source"] = hit.source
    if file := version.files.get(hit.source):
        fields["file"] = file.sha256[:_IN_LINK]
    return fields


def of_passage(hit: Hit, version: Origins) -> dict[str, str]:
    """Return the parameters that name a hit's passage and its cited words, and that find them in a later version."""
    fields = of_document(hit, version) | {"passage": str(hit.passage), "text": digest_of(hit.text)[:_IN_LINK]}
    if hit.cited:
        fields["at"] = f"{hit.cited[0]}-{hit.cited[1]}"
    return fields | {"near": word_sketches.sketch_of(hit.text, hit.cited[0] if hit.cited else 0)}


def path_of(hit: Hit, version: Origins) -> str:
    """Return the permanent link to a hit, without the portal's own address."""
    return f"/collections/{hit.release}/document?{urlencode(of_passage(hit, version))}"
