"""Validates against a JSON schema without ever fetching another document."""

from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from inms.errors import InputError

# Without a registry of ours, jsonschema downloads what a reference names.
_NO_DOCUMENTS = Registry[Any]()


def require_valid(schema: dict[str, Any]) -> None:
    dialect = schema.get("$schema", "")
    try:
        kind = (
            validator_for(schema, Draft202012Validator) if isinstance(dialect, str) else Draft202012Validator
        )
        kind.check_schema(schema)
        root = specification_with(dialect, default=DRAFT202012).create_resource(schema)
        _resolve_references(root, _NO_DOCUMENTS.resolver_with_root(root))
    except SchemaError as error:
        raise InputError(f"The JSON schema is not valid at {error.json_path}: {error.message}.") from None
    except Unresolvable as error:
        raise InputError(
            f"The JSON schema refers to {error.ref!r}, which is not within it. INMS fetches no other document: "
            "copy that part into the schema's $defs."
        ) from None


def fits(value: Any, schema: dict[str, Any]) -> bool:
    return bool(validator_for(schema, Draft202012Validator)(schema, registry=_NO_DOCUMENTS).is_valid(value))


def _resolve_references(part: Resource[Any], resolver: Any) -> None:
    for keyword in ("$ref", "$dynamicRef"):
        if isinstance(part.contents, dict) and keyword in part.contents:
            resolver.lookup(part.contents[keyword])
    for inner in part.subresources():
        _resolve_references(inner, resolver.in_subresource(inner))
