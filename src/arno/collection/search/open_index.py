"""An index that is open for reading. A passage is known here by its place in the order of LanceDB's row ids."""

import hashlib
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from arno.collection.search import filters, headings, passage_table
from arno.collection.search.messages import Message
from arno.collection.search.words import Language
from arno.errors import Refused

_COLUMNS = ("id", "source")  # the fields that are not among the tags
# These are kept in memory, since each further column that is fetched for a hit costs about as much as its text.
_SHORT_COLUMNS = (*_COLUMNS, "passage", "page", "labels")
_FEW_DOCUMENTS = 2000
_MOST_REQUIRED_WORDS = 100  # A passage that has so many of a query's words is taken to have them all.


class OpenIndex:
    """An index that is open for reading. It never changes, so threads share it. Each part is loaded at first use."""

    def __init__(self, folder: Path, facts: Mapping[str, Any]) -> None:
        import lancedb

        self.table = lancedb.connect(folder).open_table(passage_table.TABLE)
        self._names = self.table.schema.names
        self._probes = (facts.get("approximate") or {}).get("probes")
        self.language = Language.of_index(facts.get("language") or {})
        self.size: int = self.table.count_rows()
        self._values: dict[str, dict[str, list[str]]] = {}

    @cached_property
    def has_headings(self) -> bool:
        """Whether any document has a title or an author. If none has, no search needs to ask for them."""
        if headings.TERMS not in self._names:
            return False
        with_heading = self.table.search().select(["passage"]).where(f"{headings.TERMS} != ''").limit(1)
        return bool(with_heading.to_arrow().num_rows)

    def _scan(self, columns: Sequence[str], condition: str | None = None) -> Any:
        """Return an Arrow table of `columns` and `_rowid` for the rows that meet an SQL condition, or for all rows."""
        query = self.table.search().select(list(columns)).with_row_id(True).limit(None)
        return (query.where(condition) if condition else query).to_arrow()

    @cached_property
    def _rows(self) -> Any:
        """An Arrow table of every passage's short columns and row id, in the order of the row ids."""
        return self._scan([name for name in _SHORT_COLUMNS if name in self._names]).sort_by("_rowid").combine_chunks()

    @cached_property
    def _row_ids(self) -> Any:
        """LanceDB's row id of each passage, as a sorted array that is indexed by the passage's place."""
        return self._rows["_rowid"].to_numpy()

    def _places(self, found: Any) -> Any:
        """Return the place of each row of the Arrow table `found`, which must have the column `_rowid`."""
        return np.searchsorted(self._row_ids, found["_rowid"].to_numpy())

    @cached_property
    def documents(self) -> Any:
        """An array that gives, for each passage, a number that stands for its document."""
        import pyarrow.compute as pc

        names = pc.binary_join_element_wise(self._rows["source"], self._rows["id"], "\0")
        return names.combine_chunks().dictionary_encode().indices.to_numpy()

    @cached_property
    def document_count(self) -> int:
        """The number of documents, which are numbered from 0."""
        return int(self.documents.max()) + 1

    def following(self, places: Any) -> dict[int, int]:
        """Map each of `places` to the place of the next passage of its document. A last passage is left out."""
        keys = (self.documents.astype("int64") << 32) + self._rows["passage"].to_numpy()
        later = np.flatnonzero(np.isin(keys, keys[places] + 1))
        place_by_key = dict(zip(keys[later].tolist(), later.tolist(), strict=True))
        pairs = zip(places.tolist(), (keys[places] + 1).tolist(), strict=True)
        return {place: place_by_key[key] for place, key in pairs if key in place_by_key}

    def among(self, places: Iterable[int]) -> str:
        """Return the SQL condition that a passage is at one of these places."""
        listed = ", ".join(str(self._row_ids[place]) for place in places)
        return f"_rowid IN ({listed})" if listed else "false"

    @cached_property
    def versions(self) -> Any:
        """A table that gives, for each passage of a collection, its `document` version, its number and its page."""
        return self._scan(["document", "passage", "page"]).sort_by("_rowid")

    def document_versions(self) -> dict[tuple[str, str], str | None]:
        """Return the source and id of each document, with its version if the index records one."""
        columns = [name for name in ("source", "id", "document") if name in self._names]
        rows = self._scan(columns).group_by(columns).aggregate([]).to_pylist()
        return {(row["source"], row["id"]): row.get("document") for row in rows}

    def narrowing(self, allowed: Any) -> list[str]:
        """Return a condition that the allowed passages meet, if they are so few that a search might miss them."""
        versions = self.versions["document"].filter(allowed).unique()
        if len(versions) > _FEW_DOCUMENTS:
            return []
        if not len(versions):
            return ["false"]
        return [f"document IN ({', '.join(map(filters.quoted, versions.to_pylist()))})"]

    def scored(self, words: Iterable[str], condition: str | None = None, count: int | None = None) -> Any:
        """Return each passage's BM25 score: 0 if it has none of the words, or is not among the `count` best."""
        if "terms" not in self._names:  # of format 1
            return self._bm25("text", " ".join(words), condition, count)
        return self._bm25("terms", " ".join(map(self.language.terms_of, words)), condition, count)

    def having_all(self, words: Iterable[str], condition: str | None) -> Any:
        """Return, for each passage, whether it meets a condition and its own text has every one of some words."""
        from lancedb.query import BooleanQuery, MatchQuery, Occur

        mask = np.zeros(self.size, bool)
        column = "terms" if "terms" in self._names else "text"  # An index of format 1 has no terms.
        asked = dict.fromkeys(map(self.language.terms_of, words) if column == "terms" else words)
        terms = [each for each in asked if each.strip()][:_MOST_REQUIRED_WORDS]
        if terms:
            every = BooleanQuery([(Occur.MUST, MatchQuery(each, column)) for each in terms])
            query = self.table.search(every).select(["_score"]).with_row_id(True).limit(self.size)
            mask[self._places(_results(query, condition))] = True
        return mask

    def scored_headings(self, words: Sequence[str], prefer_whole: bool = False) -> Any:
        """Return the BM25 score of each document's title and authors, at the place of the document's first passage.

        With `prefer_whole`, a title or a name that has exactly these words scores highest. An index that was built
        without headings gives only zeros.
        """
        terms = list(map(self.language.terms_of, words)) if self.has_headings else []
        scores = self._bm25(headings.TERMS, " ".join(terms))
        if prefer_whole and terms:
            is_whole = self._bm25(headings.TERMS, headings.whole_term(words)) > 0
            scores[is_whole] += scores.max()
        return scores

    def _bm25(self, column: str, text: str, condition: str | None = None, count: int | None = None) -> Any:
        """Return each passage's score for the terms in `text`, from the full-text index of one column."""
        from lancedb.query import MatchQuery

        scores = np.zeros(self.size, "float32")
        if text.strip():
            query = (
                self.table.search(MatchQuery(text, column))
                .select(["_score"])
                .with_row_id(True)
                .limit(count or self.size)
            )
            found = _results(query, condition)
            scores[self._places(found)] = found["_score"].to_numpy()
        return scores

    def meeting(self, condition: str | None) -> Any:
        """Return, for each passage, whether it meets a condition."""
        mask = np.full(self.size, not condition)
        if condition:
            mask[self._places(self._scan(["passage"], condition))] = True
        return mask

    def nearest(self, vector: Any, count: int, condition: str | None) -> tuple[Any, Any]:
        """Return the places and the similarities of the passages that are nearest to a vector, best first."""
        # What a filter keeps may lie in any partition, so a filtered search is exact.
        query = passage_table.nearest(self.table, vector, None if condition else self._probes)
        query = query.select(["_distance"]).with_row_id(True).limit(count)
        found = _results(query, condition)
        return self._places(found), 1 - found["_distance"].to_numpy()

    def read(self, places: Any) -> list[dict[str, Any]]:
        """Return the rows of the passages at `places`, in that order and without their tags."""
        if not len(places):
            return []
        fetched = zip(self._rows.take(places).to_pylist(), self._fetch(places, ["text", "metadata"]), strict=True)
        return [short_columns | long_columns for short_columns, long_columns in fetched]

    def texts(self, places: Any) -> list[str]:
        """Return the text of the passages at `places`, in that order."""
        return [row["text"] for row in self._fetch(places, ["text"])] if len(places) else []

    def _fetch(self, places: Any, columns: list[str]) -> list[dict[str, Any]]:
        """Read some columns of the passages at `places` from the table, in that order."""
        ids = self._row_ids[places].tolist()
        rows = {row["_rowid"]: row for row in self.table.take_row_ids(ids).select(columns).with_row_id().to_list()}
        return [rows[each] for each in ids]

    def in_reading_order(self, places: Any) -> Any:
        """Return `places` sorted by their files, then by their documents, and then by their numbers."""
        import pyarrow.compute as pc

        rows = self._rows.take(places).append_column("document", [self.documents[places]])
        order = [(column, "ascending") for column in ("source", "document", "passage")]
        return places[pc.sort_indices(rows, order).to_numpy()]

    def labels(self, condition: str) -> list[dict[str, Any]]:
        """Return the number, the page and the labels of each passage that meets a condition, in order of number."""
        columns = [name for name in ("passage", "page", "labels") if name in self._names]
        return self._scan(columns, condition).sort_by("passage").to_pylist()

    def with_digest(self, digest: str, condition: str) -> Any:
        """Return the places of the passages that meet a condition, and whose text has a SHA-256 that starts so."""
        found = self._scan(["text"], condition)
        digests = (hashlib.sha256(text.as_py().encode()).hexdigest() for text in found["text"])
        return self._places(found)[np.array([each.startswith(digest) for each in digests], bool)]

    def sources(self) -> list[str]:
        """Return the path of each file that has a passage."""
        return [path for spellings in self._stored("source").values() for path in spellings]

    def has_source(self, path: str) -> bool:
        """Tell whether any passage comes from the file whose path is spelled exactly as `path`."""
        return path in self._stored("source").get(unicodedata.normalize("NFC", path), ())

    @cached_property
    def _tags(self) -> tuple[Any, Any, list[str]]:
        """The place and the tag's number for each tag of each passage, as two arrays, and then the distinct tags."""
        import pyarrow.compute as pc

        found = self._scan(["tags"])
        lists = found["tags"].combine_chunks()
        encoded = lists.flatten().dictionary_encode()
        places = self._places(found)[pc.list_parent_indices(lists).to_numpy()]
        return places, encoded.indices.to_numpy(), encoded.dictionary.to_pylist()

    @cached_property
    def _tags_by_field(self) -> dict[str, dict[int, str]]:
        """The value of each of a field's tags, by the tag's number."""
        found = defaultdict[str, dict[int, str]](dict)
        for number, (field, value) in enumerate(json.loads(f"[{','.join(self._tags[2])}]")):
            found[filters.field_name(field)][number] = unicodedata.normalize("NFC", value)
        return dict(found)

    def fields(self) -> list[str]:
        """Return the sorted names of the fields that can be filtered on: id, source and the fields of the metadata."""
        return sorted({*_COLUMNS, *self._tags_by_field})

    def _field(self, field: str) -> str:
        """Return a field's normalized name. Raise Refused if no document has the field."""
        name = filters.field_name(str(field))
        return name if name in _COLUMNS else filters.known_field(field, self.fields())

    def _stored(self, field: str) -> dict[str, list[str]]:
        """Return each of a field's values, with the ways in which the table spells it."""
        if field not in self._values:
            found = defaultdict[str, list[str]](list)
            if field in _COLUMNS:
                for value in self._rows[field].unique().to_pylist():
                    found[unicodedata.normalize("NFC", value)].append(value)
            else:
                for number, value in self._tags_by_field[field].items():
                    found[value].append(self._tags[2][number])
            self._values[field] = dict(found)
        return self._values[field]

    def condition(self, field: str, value: Any) -> str:
        """Return the SQL condition that a field has one of the wanted values.

        A range of years also takes each document whose own span of years reaches into the range.
        """
        name = self._field(field)
        if isinstance(value, filters.TypedName):
            return self._having(name, filters.named(value, self._stored(name)))
        wanted = filters.wanted_texts(field, value)
        if name != "year":
            return self._accepting(name, wanted)
        for text in wanted:
            if text not in self._stored(name) and re.fullmatch(r"\d{3,4}-\d{4}", text):
                example = text.replace("-", "..")
                raise Refused(Message("Write a range of years with two dots, as in {example}.", example=example))
        alternatives = [self._accepting(name, wanted)]
        if "last_year" in self._tags_by_field:
            for start in filter(None, filters.range_starts(value)):
                starts_before = self._accepting("year", [f"..{start}"])
                ends_after = self._accepting("last_year", [f"{start}.."])
                alternatives.append(f"({starts_before} AND {ends_after})")
        return f"({' OR '.join(alternatives)})"

    def lacking(self, field: str) -> str:
        """Return the SQL condition that a passage's document has no value for a field of the metadata."""
        name = self._field(field)
        return f"NOT {self._having(name, self._stored(name))}"

    def _accepting(self, name: str, wanted: list[str]) -> str:
        """Return the SQL condition that a field has a value that one of these values, ranges or patterns selects."""
        return self._having(name, filters.accepted(wanted, self._stored(name)))

    def _having(self, name: str, values: Iterable[str]) -> str:
        """Return the SQL condition that a field has one of these values, which must all be present in the index."""
        stored = self._stored(name)
        listed = ", ".join(filters.quoted(spelling) for value in values for spelling in stored[value])
        if not listed:
            return "false"
        return f"{name} IN ({listed})" if name in _COLUMNS else f"array_has_any(tags, [{listed}])"

    def counts(self, field: str, places: Any) -> dict[str, int]:
        """Return how many of these passages have each value of a field, the commonest first."""
        found = defaultdict[str, int](int)
        name = self._field(field)
        if name in _COLUMNS:
            for each in self._rows[name].take(places).value_counts().to_pylist():
                found[each["values"]] = each["counts"]
        else:
            owners, numbers, tags = self._tags
            counted = np.bincount(numbers[np.isin(owners, places)], minlength=len(tags))
            for number, value in self._tags_by_field[name].items():
                found[value] += int(counted[number])
        commonest_first = sorted(found.items(), key=lambda each: (-each[1], each[0]))
        return {value: count for value, count in commonest_first if count}


def _results(query: Any, condition: str | None) -> Any:
    """Run a LanceDB search over the rows that meet an SQL condition, or over all rows, and return an Arrow table."""
    return (query.where(condition, prefilter=True) if condition else query).to_arrow()
