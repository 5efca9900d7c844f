"""What a run of the annotate flow has to do."""

import json
import re
from dataclasses import asdict, dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import arno
from arno import Ref, Refused
from arno.collection.parts import ANNOTATION_PREFIX, Collection
from arno.collection.search import filters
from arno.documents import Reading, file_formats
from arno.documents.document_types import SCAN_SUFFIXES
from arno.models import hub
from arno.models.inference_server import server_named
from arno.tasks import language
from arno.tasks.annotation import keeping, schemas
from arno.tasks.annotation import recipe as recipes
from arno.tasks.annotation.recipe import Recipe
from arno.tasks.annotation.request import AnnotationRequest
from arno.tasks.collection import inventory, layers
from arno.tasks.collection.index_settings import IndexSettings
from arno.tasks.language import merging
from arno.tasks.shared import records
from arno.tasks.shared.models import pin_model
from arno.values import as_name

DEFAULT_VISION_MODEL = "HuggingFaceTB/SmolVLM-Instruct"  # under Apache 2.0, and needs no more libraries
PART = "annotations"
_LONGEST_NAME = 100 - len(ANNOTATION_PREFIX)


@dataclass(frozen=True)
class AnnotationPlan:
    """What a run of the annotate flow is to label, by which recipe, and which earlier answers it may keep."""

    request: AnnotationRequest  # with the annotation's name filled in
    recipe: Recipe
    data: Ref  # a source, or what the index flow built
    pictures: Ref | None
    previous: Ref | None  # the earlier table whose answers are kept
    taken: list[str]  # the fields that the collection has from other annotations
    warnings: list[str]
    published: Ref | None  # the table that the annotation's name had when this was planned

    @property
    def reading(self) -> dict[str, Any]:
        """The settings that decide how items are read and worded, as the argument `reading` of `gather`."""
        chosen = ("per", "text_columns", "id_column", "truth_column", "max_characters", "encoding")
        settings = {name: getattr(self.request, name) for name in chosen}
        if self.recipe.kind == "entities":
            settings["max_characters"] = None  # An NER model reads a long text window by window.
        own = {"recipe": self.recipe.key, "prompt": self.recipe.prompt, "is_collection": bool(self.request.collection)}
        if not self.request.collection:  # A mended reader may give other rows.
            settings["readers"] = file_formats.reader_versions()
        taught = merging.tuned_for(self.recipe.model) if self.recipe.model else None
        return settings | own | {"taught_column": taught and taught["column"]}

    @property
    def facts(self) -> dict[str, Any]:
        """The facts that the table records: the request, a digest of the inputs, the cutting and the taken fields."""
        request = asdict(self.request)
        inputs = [self.data.digest, self.pictures and self.pictures.digest]
        state = layers.key(json.dumps([inputs, self.reading, request, self.recipe.origin], sort_keys=True)).hex()
        cut_as = self.data.value["settings"]["passages"] if self.request.collection else None
        return {"request": request, "state": state, "passages": cut_as, "taken": self.taken}

    @property
    def is_current(self) -> bool:
        """Whether an earlier annotation exists and records the same state as this run would."""
        return bool(self.previous and self.previous.value["state"] == self.facts["state"])


def plan(changes: dict[str, Any], indexed: dict[str, Ref] | None = None, last: Ref | None = None) -> AnnotationPlan:
    """Work out what a run of the annotate flow has to do.

    `indexed` has the parts of a collection that was just published, and `last` is the annotation to repeat on it.
    """
    given = AnnotationRequest(**changes)
    if given.collection and given.source:
        raise Refused("Give --collection or --source, and not both.")
    if given.model and given.server:
        raise Refused("Give --model or --server, and not both. The site file says which model a server has.")
    request, model = _with_the_last(changes, last)
    if not (request.collection or request.source):
        lack = f"There is no annotation named {given.name} to repeat: see arno releases. " if given.name else ""
        raise Refused(f"{lack}Say what to label with --collection or --source.")
    collection = _collection(request.collection, indexed) if request.collection else None
    attached = collection.annotations if collection else {}
    data = collection.built if collection else arno.source(str(request.source), request.sensitivity)
    is_a_file = request.schema and not request.schema.startswith("{")
    schema_file = _schema_file(str(request.schema), data) if is_a_file else None
    server = server_named(request.server, data, schema_file or data)
    request = _with_unit(request, data)
    pictures = None
    if request.per == "page":
        pictures = _scans_of(data) if collection else data

    schema = _schema(request, schema_file)
    if not server:
        usual = DEFAULT_VISION_MODEL if pictures else language.DEFAULT_MODEL
        if not (request.model or request.prompt):
            raise Refused(
                "Say what the model is to do with --prompt, or name a classifier or an NER model with --model."
            )
        request = replace(request, model=request.model or usual)
        model = model or pin_model(str(request.model))
    recipe = recipes.settle(request, schema, model, server)

    name = _name(request, recipe)
    request = replace(
        request,
        name=name,
        source=request.source and data.uri,
        schema=request.schema and json.dumps(schema),
        model=request.model if not model or hub.is_name(str(request.model)) else model.uri,
    )
    published = _own_release(name)
    tables = [ref for ref in (published, attached.get(name)) if ref]
    earlier = [ref for ref in tables if ref.is_intact()]
    warnings = _warnings(recipe)
    if tables and not earlier:
        warnings.append(f"The last table of {name} is damaged or gone, so none of its labels was kept.")
    others = (ref for part, ref in attached.items() if part != name)
    taken = sorted(field for ref in others for field in ref.value["fields"])
    previous = next((table for table in earlier if keeping.can_be_kept(table, recipe)), None)
    return AnnotationPlan(
        request=request,
        recipe=recipe,
        data=data,
        pictures=pictures,
        previous=previous,
        taken=taken,
        warnings=warnings,
        published=published,
    )


def _own_release(name: str) -> Ref | None:
    """Return the annotation last published as `name`, or None. Raise Refused if the release is of another kind."""
    parts = arno.release(name, missing_ok=True)
    if parts and PART not in parts:
        raise Refused(f"The release {name} is not an annotation. Give this one another --name.")
    return parts.get(PART)


def _with_the_last(changes: dict[str, Any], last: Ref | None) -> tuple[AnnotationRequest, Ref | None]:
    """Return the annotation's last request with the changes, and its last model unless another is given.

    The model is kept whatever has since been published under its name.
    """
    if not last and changes.get("name"):
        last = _own_release(changes["name"])
    if not last:
        return AnnotationRequest(**changes), None
    model = None if "model" in changes or changes.get("server") else last.value["model"]
    request = AnnotationRequest.among(last.value["request"]).changed_by(changes)
    if model and model.is_intact():
        return request, model
    return request, None


def _collection(label: str, indexed: dict[str, Ref] | None) -> Collection:
    """Return the collection in the parts `indexed`, or else in the release `label`. Refuse any other release."""
    collection = Collection.of(indexed or arno.release(label))
    if not collection:
        raise Refused(f"The release {label} is not a collection. Make one with: arno run index")
    return collection


def _with_unit(request: AnnotationRequest, data: Ref) -> AnnotationRequest:
    """Return the request with `per` settled to suit the data. Refuse options that do not suit the data."""
    if request.collection:
        if request.text_columns or request.id_column:
            raise Refused("--text-columns and --id-column are for a table. A collection has its texts and ids.")
        if request.encoding:
            raise Refused("--encoding is for a table. For a collection, give it to: arno run index")
        return request
    has_pictures = bool(records.paths_with(data, SCAN_SUFFIXES))
    if request.per == "page" or (has_pictures and not records.paths_with(data, records.SUFFIXES)):
        if not has_pictures or request.truth_column:
            lack = "pictures have no --truth-column" if has_pictures else "the source holds no picture or PDF"
            raise Refused(f"Pages cannot be labelled: {lack}.")
        return replace(request, per="page")
    if not records.paths_with(data, (*records.SUFFIXES, records.TEXT_SUFFIX)):
        raise Refused("The source holds no table and no picture. To label documents, index them and give --collection.")
    if request.per == "passage":
        raise Refused("Only a collection has passages. Index the table, and give --collection.")
    return request


def _scans_of(built: Ref) -> Ref:
    """Return a collection's pictures and PDFs that are still as they were indexed, even those that gave no text."""
    chosen = IndexSettings.among(built.value["settings"].get("run", {}))
    if not chosen.source:
        raise Refused("The collection does not record its source. Index it once more.")
    patterns: Any = {
        "include": chosen.choice.include,
        "exclude": chosen.choice.exclude,
        "largest": chosen.choice.largest,
    }
    listing = arno.listing(chosen.source, chosen.sensitivity, **patterns)
    known = {entry.path: entry.key for entry in inventory.read(built / "collection/files.parquet")}
    unchanged = (
        entry.path
        for entry in inventory.listed(listing, Reading(**built.value["settings"]["reading"]))
        if entry.key and entry.key == known.get(entry.path)
    )
    paths = [path for path in unchanged if inventory.suffix(path) in SCAN_SUFFIXES]
    if not paths:
        raise Refused("The collection has no picture or PDF that is still as it was indexed.")
    return listing.only(paths)


def _schema_file(location: str, data: Ref) -> Ref:
    """Pin the file that --schema names, as a source that is as sensitive as `data`."""
    try:
        return arno.source(location, data.sensitivity)
    except Refused as error:
        raise Refused(f"--schema takes a file, or JSON that starts with a brace. {error}") from None


def _schema(request: AnnotationRequest, file: Ref | None) -> schemas.Schema | None:
    """Return the schema that --schema or --choices gives, or None with neither.

    Raise Refused for both flags at once, for fewer than two choices, and for properties that differ only in case.
    """
    if request.schema and request.choices:
        raise Refused("Give --schema or --choices, and not both.")
    if request.choices:
        distinct = list(dict.fromkeys(request.choices))
        if len(distinct) < 2:
            raise Refused("--choices takes at least two labels, with spaces between them.")
        return schemas.of_fields(label={"type": "string", "enum": distinct})
    schema = schemas.load(file or request.schema) if request.schema else None
    if schema and len({*map(filters.field_name, schema["properties"])}) < len(schema["properties"]):
        raise Refused("Two of the schema's properties differ only in case, which a search could not tell apart.")
    return schema


def _name(request: AnnotationRequest, recipe: Recipe) -> str:
    """Return the annotation's name: the one requested, or one made of the source's name and the first field.

    Raise Refused if the name is too long or is not valid.
    """
    subject = request.collection.partition("@")[0] if request.collection else PurePosixPath(str(request.source)).stem
    field = "entities" if recipe.kind == "entities" else next(iter(recipe.schema["properties"]))
    name = request.name or re.sub(r"[^A-Za-z0-9._-]+", "-", f"{subject[:60]}-{field[:30]}").strip("._-") or "labels"
    if len(name) > _LONGEST_NAME:
        raise Refused(f"The name of an annotation may have {_LONGEST_NAME} characters.")
    return as_name(name, "annotation")


def _warnings(recipe: Recipe) -> list[str]:
    """Return a warning if the server states no revision, or if the model was tuned with another prompt."""
    if recipe.server and not recipe.is_repeatable:
        return [
            f"The server {recipe.server['name']} states no revision, so its model may have changed, and each run "
            f"labels every item again. To keep labels, set revision in the site's [inference.{recipe.server['name']}]."
        ]
    taught = merging.tuned_for(recipe.model) if recipe.model else None
    if taught and taught["prompt"] and (taught["prompt"], taught["system"]) != (recipe.prompt, recipe.system):
        return ["The model was tuned with other words. It may do better with no --prompt, which asks it the same way."]
    return []
