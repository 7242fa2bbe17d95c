"""The version of a set of instructions, and a reader's choices among memories by where they came from."""

import hashlib
import reprlib
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from inms.errors import InputError
from inms.limits import MAX_NAME_CHARS, checked_confidence
from inms.types import Preference

Origin = Literal["author", "model", "run_id", "instructions", "judge", "rubric", "label", "space"]
_Value = Annotated[str, Field(min_length=1, max_length=MAX_NAME_CHARS)]
_Values = Annotated[
    list[_Value], Field(max_length=1_000), BeforeValidator(lambda one: [one] if isinstance(one, str) else one)
]
Filter = dict[Origin, _Values]
Discount = dict[Origin, dict[_Value, Annotated[float, Field(ge=0, le=1)]]]

_FILTER = TypeAdapter(Filter)
_DISCOUNT = TypeAdapter(Discount)


def version_of(instructions: str) -> str:
    return hashlib.blake2b(instructions.strip().encode(errors="replace"), digest_size=6).hexdigest()


def preference(
    only: object = None, exclude: object = None, discount: object = None, min_confidence: object = None
) -> Preference:
    return Preference(
        _checked(_FILTER, only, "only", '{"author": ["alice"]}'),
        _checked(_FILTER, exclude, "exclude", '{"author": ["alice"]}'),
        _checked(_DISCOUNT, discount, "discount", '{"author": {"alice": 0.2}}'),
        checked_confidence(min_confidence, "min_confidence") or 0,
    )


def _checked(shape: TypeAdapter[Any], value: object, name: str, example: str) -> Any:
    try:
        return {} if value is None else shape.validate_python(value)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            f"{name} cannot hold {reprlib.repr(problem['input'])}: {problem['msg']}. Write it like {example}."
        ) from None
