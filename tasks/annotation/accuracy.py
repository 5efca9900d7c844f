"""A model's labels against true ones: accuracy, macro-F1 and the confusions."""

from collections import Counter
from typing import Any

from arno.documents.tables.rows import as_text, folded
from arno.errors import some
from arno.tasks.annotation import schemas
from arno.values import counted

NO_ANSWER = "(no answer)"
_CONFUSIONS = 50
_LABELS = 200


def field_for(schema: schemas.Schema, column: str, truths: set[str]) -> str:
    """Return the field to score against a column of true labels.

    That is the field with the column's name, or else the first field that allows the most of the true labels.
    """

    def fit(field: str) -> tuple[bool, int]:
        """Return whether the field has the column's name, and how many of the true labels the field allows."""
        allowed = {folded(as_text(each)) for each in schemas.field(schema, field).get("enum", ())}
        return folded(field) == folded(column), len(allowed.intersection(map(folded, truths)))

    return max(schema["properties"], key=fit)


class Tally:
    """The counts of true labels against the model's labels, for one field.

    Labels match whatever their case and spacing. An item with no true label is not counted, and an item with no answer
    counts as wrong.
    """

    def __init__(self, schema: schemas.Schema, field: str) -> None:
        self.field = field
        self.allowed = schemas.field(schema, self.field).get("enum")
        self.is_boolean = schemas.column_types(schema)[self.field] == "boolean"
        self.pairs = Counter[tuple[str, str]]()
        self.spellings: dict[str, str] = {}

    def _label(self, value: Any) -> str:
        """Return a value as a label, in the first spelling seen. In a boolean field, "yes" and "1" become "true"."""
        text = as_text(value)
        key = folded(text)
        if self.is_boolean:
            key = {"1": "true", "yes": "true", "0": "false", "no": "false"}.get(key, key)
            text = key
        return self.spellings.setdefault(key, text)

    def add(self, truth: str | None, answer: dict[str, Any] | None) -> None:
        """Count one item's true label against the model's answer. An item with no true label is not counted."""
        if truth:
            true_label = self._label(truth)
            given_label = self._label(answer and answer.get(self.field)) or NO_ANSWER
            self.pairs[true_label, given_label] += 1

    def totals(self, side: int) -> Counter[str]:
        """Return how often each label occurs, among the true labels for `side` 0, or among the model's for 1."""
        found = Counter[str]()
        for pair, count in self.pairs.items():
            found[pair[side]] += count
        return found

    def by_label(self) -> list[tuple[str, int, float, float, float]]:
        """Return a row for each true or given label: the label, its number of items, precision, recall and F1."""
        true = self.totals(0)
        given = self.totals(1)
        labels = sorted({*true, *given} - {NO_ANSWER}, key=lambda label: (-true[label], label))
        rows = []
        for label in labels:
            hits = self.pairs[label, label]
            precision = hits / (given[label] or 1)
            recall = hits / (true[label] or 1)
            f1 = 2 * hits / (true[label] + given[label])
            rows.append((label, true[label], precision, recall, f1))
        return rows

    def scores(self) -> dict[str, Any] | None:
        """Return the accuracy, the macro-F1 and the commonest true label's share, or None if no item was counted."""
        if not (total := self.pairs.total()):
            return None
        labels = self.by_label()
        return {
            "accuracy": sum(count for (true, given), count in self.pairs.items() if true == given) / total,
            "macro_f1": sum(row[-1] for row in labels) / len(labels),
            "commonest": max(self.totals(0).values()) / total,
            "items": total,
            "field": self.field,
        }

    def confusions(self) -> list[dict[str, Any]]:
        """Return the commonest mistakes, each with the true label, the model's label and a count."""
        wrong = sorted((-count, true, given) for (true, given), count in self.pairs.items() if true != given)
        return [{"true": true, "labelled": given, "count": -count} for count, true, given in wrong[:_CONFUSIONS]]

    def warnings(self) -> list[str]:
        """Return a warning if no item has a true label, or if the schema does not allow some of the true labels."""
        if not self.pairs:
            return ["No item has a true label, so there are no scores."]
        allowed = {folded(as_text(each)) for each in self.allowed or ()}
        strange = sorted(label for label in self.totals(0) if folded(label) not in allowed) if allowed else []
        if not strange:
            return []
        return [f"The field {self.field} does not allow these true labels: {some(strange, 10)}."]

    def sections(self) -> list[dict[str, Any]]:
        """Return the report's sections of scores, scores by label and confusions, or none without true labels."""
        from scipy.stats import binomtest

        if not (scores := self.scores()):
            return []
        right = round(scores["accuracy"] * scores["items"])
        low, high = binomtest(right, scores["items"]).proportion_ci(method="wilson")
        accuracy = {"mean": scores["accuracy"], "low": float(low), "high": float(high)}
        return [
            {
                "title": "Scores",
                "text": f"Of the field {self.field}, on {counted(scores['items'], 'item')} with a true label. "
                "The accuracy has its 95% Wilson interval.",
                "columns": ["Accuracy", "Macro-F1", "The commonest label alone"],
                "rows": [[accuracy, scores["macro_f1"], scores["commonest"]]],
            },
            {
                "title": "By label",
                "columns": ["Label", "Items", "Precision", "Recall", "F1"],
                "rows": [(label[:200], *rest) for label, *rest in self.by_label()[:_LABELS]],
            },
            {
                "title": "Confusions",
                "text": "The commonest first." if self.confusions() else "There are none.",
                "columns": ["True label", "The model's", "Items"],
                "rows": [[each["true"][:200], each["labelled"][:200], each["count"]] for each in self.confusions()],
            },
        ]
