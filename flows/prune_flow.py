"""What `arno withdraw` runs to keep the rest of a collection searchable."""

import arno
from arno import Ref
from arno.documents import Reading
from arno.tasks.annotation import label_pruning
from arno.tasks.collection import compaction, index_plan, inventory, layers, updating


@arno.flow(validate_parameters=False)
def prune(collection: Ref, documents: Ref, withdrawals: list[str], labels: dict[str, Ref]) -> dict[str, Ref]:
    """Return the parts of a collection of only the listed documents, from its stored passages, vectors and labels."""
    settings = collection.value["settings"]
    state = index_plan.state_of(settings, inventory.listed(documents, Reading(**settings["reading"])))
    kept = compaction.prune(collection, documents, withdrawals)
    # A new index, since LanceDB keeps deleted rows in its files, and their words in its keyword index.
    shared = {name: [kept] for name in layers.NAMES}
    built = updating.update(
        documents=documents,
        previous=None,
        shared=shared,
        settings=settings,
        state=state,
        confirmed=True,
        new_texts=[kept],
        descriptions=kept,
    )
    parts = {part: label_pruning.keep_labels(annotation, built, withdrawals) for part, annotation in labels.items()}
    return parts | {"index": built / "index", "collection": built / "collection"}
