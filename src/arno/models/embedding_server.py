"""Asking a server for vectors, through OpenAI's `/v1/embeddings`."""

from typing import Any

from arno import ArnoError, Refused
from arno.models.inference_server import InferenceServer, Rejected


class EmbeddingServer(InferenceServer):
    """A client that asks one of the site's inference servers for the vectors of texts."""

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings)
        self.batch = settings["batch"]

    def vectors(self, texts: list[str]) -> Any:
        """Return a matrix with the server's vector for each text.

        If the server rejects a batch, the size of batches is halved, for later calls too. A single text that is
        rejected raises `Refused`.
        """
        import numpy as np

        options = {"encoding_format": "float"}
        if input_type := self.settings.get("input_type"):
            options["input_type"] = input_type
        rows = []
        done = 0
        with self.client() as client:
            while batch := texts[done : done + self.batch]:
                try:
                    answer = self.post(client, "embeddings", {"input": batch, **options})
                    rows.append(self._read(answer, len(batch)))
                    done += len(batch)
                except Rejected as rejection:
                    if len(batch) == 1:
                        raise Refused(str(rejection)) from None
                    self.batch = len(batch) // 2
        return np.concatenate(rows)

    def _read(self, answer: Any, count: int) -> Any:
        """Return a response's vectors as a matrix, in the passages' order. Raise unless all `count` are finite."""
        import numpy as np

        try:
            found = {row["index"]: row["embedding"] for row in answer.json()["data"]}
            vectors = np.array([found[index] for index in range(count)], "float32")
            if vectors.ndim == 2 and np.isfinite(vectors).all():
                return vectors
        except (ValueError, KeyError, TypeError):
            pass
        raise ArnoError(f"{self.title} did not give one finite vector for each of {count} passages.")
