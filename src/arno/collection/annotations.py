"""A collection's model-labelled fields. They are parts of its release, which search lays over the index."""

import json
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from arno.collection.search import filters

if TYPE_CHECKING:
    from arno.collection.search.open_index import OpenIndex

TABLE = "annotations.parquet"  # for people
ANSWERS = "answers.parquet"  # for search, and for the next run


def free_name(field: str, annotation: str, taken: Collection[str]) -> str:
    """Return the name that an annotation's field is searched by, which is never that of a field from elsewhere."""
    return filters.field_name(f"{annotation}.{field}") if field in taken else field


def texts_of(value: Any) -> list[str]:
    """Return a label's value, or each item of a list, as distinct texts in NFC. None and "" are left out."""
    items = value if isinstance(value, list) else [value]
    values = (each for each in items if each not in (None, ""))
    return list(dict.fromkeys(unicodedata.normalize("NFC", filters.as_text(each)) for each in values))


class Annotation:
    """One annotation of an open index. A label belongs to one version of a document, and does not outlive a change."""

    def __init__(self, file: Path, facts: Mapping[str, Any], index: "OpenIndex") -> None:
        self._file = file
        self._index = index
        self.per = facts["request"]["per"]
        self.provenance: dict[str, Any] = facts["provenance"]
        self._values: dict[str, dict[str, list[int]]] = {}

    @cached_property
    def _answers(self) -> tuple[Any, list[Any]]:
        """The number of each passage's answer, and then the distinct answers, of which the last is empty."""
        import pyarrow as pa
        import pyarrow.compute as pc
        import pyarrow.parquet as pq

        def names(table: Any) -> Any:
            """Return the key that matches each row to an answer: its document, and any page or passage."""
            if self.per == "document":
                return table["document"]
            return pc.binary_join_element_wise(table["document"], table[self.per].fill_null(1).cast(pa.string()), " ")

        table = pq.read_table(self._file, columns=["document", "passage", "page", "answer"])
        answers = table["answer"].combine_chunks().dictionary_encode()
        numbers = answers.indices.take(pc.index_in(names(self._index.versions), names(table).combine_chunks()))
        distinct: list[Any] = [*map(json.loads, answers.dictionary.to_pylist()), {}]
        return numbers.fill_null(len(distinct) - 1).to_numpy(), distinct

    def answer_at(self, place: int) -> dict[str, Any]:
        """Return the model's answer, field by field, for the passage at `place` in the index."""
        numbers, answers = self._answers
        return answers[numbers[place]]

    def _answers_with(self, field: str) -> dict[str, list[int]]:
        """Map each text that a field takes to the numbers of the answers that give that text. The map is cached."""
        if field not in self._values:
            found = defaultdict(list)
            for number, answer in enumerate(self._answers[1]):
                for text in texts_of(answer.get(field)):
                    found[text].append(number)
            self._values[field] = dict(found)
        return self._values[field]

    def meeting(self, field: str, value: Any) -> Any:
        """Return, for each passage, whether this field has one of the wanted values."""
        import numpy as np

        known = self._answers_with(field)
        accepted = filters.accepted(filters.wanted_texts(field, value), known)
        return np.isin(self._answers[0], [number for text in accepted for number in known[text]])

    def counts(self, field: str, places: Any, allowed: Any) -> dict[str, int]:
        """Return how many of these passages have each value of a field, the commonest first.

        Where the passages stand for whole documents, `allowed` says which passages of each document to look at.
        """
        import numpy as np

        numbers, answers = self._answers
        documents = self._index.documents
        found: dict[str, int] = {}
        if allowed is None or self.per == "document":
            count_by_answer = np.bincount(numbers[places], minlength=len(answers))
            for text, answer_numbers in self._answers_with(field).items():
                found[text] = int(count_by_answer[answer_numbers].sum())
        else:
            within = np.isin(documents, documents[places]) & allowed
            documents_by_answer = defaultdict(set)
            for number, document in zip(numbers[within].tolist(), documents[within].tolist(), strict=True):
                documents_by_answer[number].add(document)
            for text, answer_numbers in self._answers_with(field).items():
                documents_with_text = set().union(*(documents_by_answer[number] for number in answer_numbers))
                found[text] = len(documents_with_text)
        commonest_first = sorted(found.items(), key=lambda each: (-each[1], each[0]))
        return {text: count for text, count in commonest_first if count}
