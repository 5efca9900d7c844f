"""Whether the labels of an earlier table still hold for this run."""

from typing import Any

import arno
from arno import ArnoError, Ref
from arno.tasks.annotation.recipe import Recipe, precision_of
from arno.values import within


def can_be_kept(table: Ref, recipe: Recipe) -> bool:
    """Tell whether a table's labels may stand for the labels that the recipe would give to the same questions.

    The key of each question already covers the model, its revision, the prompt and the schema.
    """
    if not recipe.is_repeatable:
        return False
    if recipe.server:
        return True
    if "precision" in table.value:
        return table.value["precision"] == recipe.computed_in
    return _precisions_behind(table, recipe) == {recipe.computed_in}


def _precisions_behind(table: Ref, recipe: Recipe) -> set[str | None]:
    """Return each precision that the labels may have been computed in, for a table that an earlier Arno made.

    Such a table records only its last request, and may hold labels from any run that published under its name.
    """
    request = table.value["request"]
    requested = {request["precision"]}
    catalog = arno.Catalog()
    for release in catalog.releases().to_pylist():
        is_a_version = release["name"] == request["name"] and within(release["sensitivity"], table.sensitivity)
        if is_a_version and release["run"]:
            try:
                requested.add(_precision_chosen(catalog.parameters(release["run"])))
            except (ArnoError, PermissionError):
                requested.add("unknown")
    return {precision_of(recipe.kind, precision) for precision in requested if precision}


def _precision_chosen(parameters: dict[str, Any]) -> str | None:
    """Return the precision that a run chose for a model's labels, or None if the run chose none."""
    is_annotate_flow = "truth_column" in parameters
    if not is_annotate_flow or parameters.get("server"):
        return None
    precision = parameters.get("precision", "auto")
    is_a_repeat = not parameters.get("collection") and not parameters.get("source")
    return None if is_a_repeat and precision == "auto" else precision
