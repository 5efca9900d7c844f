"""The JSON schema that answers must follow: reading it, checking an answer, and the columns that it gives."""

import json
import re
from collections.abc import Iterator
from typing import Any

from arno import Ref, Refused

Schema = dict[str, Any]
ANSWER = "answer"  # the field that holds an answer which is not an object
MAX_BYTES = 100_000
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}


def of_fields(**properties: Schema) -> Schema:
    """Return the schema of an object that must have all of these properties and no others."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def load(given: str | Ref) -> Schema:
    """Return the schema in a file or in a text of JSON. It must describe an object with at least one property."""
    from jsonschema import SchemaError

    if isinstance(given, Ref) and (len(given.files()) != 1 or given.size > MAX_BYTES):
        raise Refused(f"--schema takes one file of JSON, of up to {MAX_BYTES // 1000} kB.")
    try:
        schema = json.loads(given.path().read_bytes() if isinstance(given, Ref) else given)
        if not isinstance(schema, dict):
            raise ValueError("it must be an object")
        _validator_class(schema).check_schema(schema)
    except (ValueError, IsADirectoryError, RecursionError) as error:
        raise Refused(f"The schema cannot be read as JSON: {error}") from None
    except SchemaError as error:
        raise Refused(f"The schema is not a JSON schema. At {error.json_path}: {error.message[:300]}") from None
    if schema.get("type", "object") != "object" or "enum" in schema:
        shared = {key: schema.pop(key) for key in ("$schema", "$defs", "definitions") if key in schema}
        schema = shared | of_fields(**{ANSWER: schema})
    if not schema.get("properties"):
        example = json.dumps({"type": "object", "properties": {"topic": {"enum": ["war", "trade"]}}})
        raise Refused(f"The schema has no properties, which are the fields to fill. For example: {example}")
    for reference in _references(schema):
        _resolved(schema, {"$ref": reference})
    # Unless it is told otherwise, a model must fill each field and may add none.
    required = schema.get("required", list(schema["properties"]))
    additional = schema.get("additionalProperties", False)
    return {"type": "object", **schema, "required": required, "additionalProperties": additional}


def _validator_class(schema: Schema) -> Any:
    """Return the jsonschema validator class for the draft that the schema states, by default 2020-12."""
    from jsonschema import Draft202012Validator, validators

    return validators.validator_for(schema, Draft202012Validator)


def _references(part: Any) -> Iterator[str]:
    """Yield the target of every `$ref` in a part of a schema, at any depth."""
    if isinstance(part, dict):
        if isinstance(part.get("$ref"), str):
            yield part["$ref"]
        for inner in part.values():
            yield from _references(inner)
    elif isinstance(part, list):
        for inner in part:
            yield from _references(inner)


def _resolved(schema: Schema, part: Any) -> Schema:
    """Return `part`, or what the part's `$ref` points to. Raise Refused if the target is not within `schema`."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    if not isinstance(part, dict) or "$ref" not in part:
        return part if isinstance(part, dict) else {}
    try:
        found = Registry().resolver_with_root(DRAFT202012.create_resource(schema)).lookup(part["$ref"]).contents
    except Unresolvable:
        raise Refused(f"The schema refers to {part['$ref']}, which is not within it. Put that in its $defs.") from None
    return found if isinstance(found, dict) else {}


def field(schema: Schema, name: str) -> Schema:
    """Return the schema of one field, without the null that the field may also be."""
    part = _resolved(schema, schema["properties"][name])
    others = [each for each in part.get("anyOf", ()) if each != {"type": "null"}]
    return _resolved(schema, others[0]) if len(others) == 1 else part


def _type_of(part: Schema) -> str | None:
    """Return the one JSON type besides null that `part` states or its enum implies, or None without just one."""
    stated = part.get("type") or [
        _TYPES.get(type(value), "object") for value in part.get("enum", ()) if value is not None
    ]
    kinds = set([stated] if isinstance(stated, str) else stated) - {"null"}
    return kinds.pop() if len(kinds) == 1 else None


def column_types(schema: Schema) -> dict[str, str]:
    """Return each field's type: string, boolean, integer, number, a list of one of those as in `string[]`, or json."""
    found = {}
    for name in schema["properties"]:
        part = field(schema, name)
        kind = _type_of(part)
        is_list = kind == "array"
        inner = _type_of(_resolved(schema, part.get("items"))) if is_list else kind
        if inner not in _TYPES.values():
            found[name] = "json"
        elif is_list:
            found[name] = f"{inner}[]"
        else:
            found[name] = str(inner)
    return found


class AnswerChecker:
    """A check of replies against a schema. With `bare`, a reply is just the value of the schema's one field."""

    def __init__(self, schema: Schema, bare: bool) -> None:
        from referencing import Registry

        self.validator = _validator_class(schema)(schema, registry=Registry())  # an empty registry fetches nothing
        self.only = next(iter(column_types(schema).items())) if bare else None

    def answer(self, reply: str) -> Any:
        """Return the answer in a reply, or raise ValueError with the reason why the reply will not do."""
        from jsonschema.exceptions import best_match

        if self.only:
            name, kind = self.only
            value = {name: reply.strip() if kind == "string" else _parsed(reply)}
        else:
            value = _parsed(reply)
        if error := best_match(self.validator.iter_errors(value)):
            raise ValueError(f"it breaks the schema at {error.json_path}: {error.message[:200]}")
        return value


def _parsed(reply: str) -> Any:
    """Return the JSON in a reply. A server that ignores the schema may put its thoughts first, and add a fence."""
    inner = re.sub(r"^```\w*|```$", "", reply.rpartition("</think>")[2].strip())
    try:
        value = json.loads(inner, parse_int=_whole_number)
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON") from None
    return value


def _whole_number(digits: str) -> int:
    """Parse a JSON integer. Raise ValueError if the text is longer than 18 characters."""
    if len(digits) > 18:  # a column of 64 bits could not hold it
        raise ValueError
    return int(digits)
