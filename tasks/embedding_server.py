"""Asking a server for vectors, through OpenAI's `/v1/embeddings`."""

import os
import random
import time
from typing import Any

from arno import ArnoError, Refused, tls

PATIENCE_SECONDS = 600.0
_PASSING = (408, 429, 502, 503, 504)
_NOT_THE_INPUT = (401, 403, 404, 405, 407, 501)


class _Rejected(Exception):
    """The server will not take this input."""


class EmbeddingServer:
    """`settings` are those of the site's `[inference.NAME]`, with its name."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings, self.batch, self.title = settings, settings["batch"], f"The inference server {settings['name']}"
        self.key = os.environ.get(variable := settings["key_variable"] or "", "").strip()
        if variable and not self.key:
            raise Refused(f"{self.title} needs a key in {variable}, where the step runs.")

    def vectors(self, texts: list[str]) -> Any:
        """A batch that is rejected is halved, until the server takes it or has rejected a passage alone."""
        import httpx
        import numpy as np

        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        rows, done = [], 0
        with httpx.Client(headers=headers, timeout=300, verify=tls.authorities()) as client:
            while batch := texts[done : done + self.batch]:
                try:
                    rows.append(self._read(self._post(client, batch), len(batch)))
                    done += len(batch)
                except _Rejected as rejection:
                    if len(batch) == 1:
                        raise Refused(str(rejection)) from None
                    self.batch = len(batch) // 2
        return np.concatenate(rows)

    def _post(self, client: Any, texts: list[str]) -> Any:
        import httpx

        body = {"model": self.settings["model"], "input": texts, "encoding_format": "float"}
        if input_type := self.settings.get("input_type"):
            body["input_type"] = input_type
        deadline, pause, errors = time.monotonic() + PATIENCE_SECONDS, 0.25, 0
        while True:
            try:
                answer = client.post(f"{self.settings['url']}/embeddings", json=body)
            except httpx.TransportError as error:
                if tls.is_untrusted(error):
                    raise Refused(
                        f"{self.title} has a certificate that is not trusted ({error}). "
                        "Install its authority on the machine that runs the step, or name it in SSL_CERT_FILE."
                    ) from None
                cause, asked = type(error).__name__, ""
            else:
                if answer.is_success:
                    return answer
                said = (answer.text.replace(self.key, "[key]") if self.key else answer.text).strip()[:300]
                cause, asked = f"status {answer.status_code}: {said}", answer.headers.get("Retry-After", "")
                errors += answer.status_code not in _PASSING
                if answer.status_code in _NOT_THE_INPUT:
                    raise Refused(f"{self.title} refused with {cause}")
                # 500 may be a stumble, or the server's way to say no: it gets one more try.
                if errors > (answer.status_code == 500):
                    raise _Rejected(f"{self.title} refused with {cause}")
            wait = int(asked) if asked.isdecimal() else random.uniform(pause / 2, pause)
            if time.monotonic() + wait > deadline:
                raise ArnoError(f"{self.title} does not answer ({cause}). Finished shards are kept.")
            time.sleep(wait)
            pause = min(30, 2 * pause)

    def _read(self, answer: Any, count: int) -> Any:
        import numpy as np

        try:
            found = {row["index"]: row["embedding"] for row in answer.json()["data"]}
            vectors = np.array([found[index] for index in range(count)], "float32")
            if vectors.ndim == 2 and np.isfinite(vectors).all():
                return vectors
        except (ValueError, KeyError, TypeError):
            pass
        raise ArnoError(f"{self.title} did not give one finite vector for each of {count} passages.")
