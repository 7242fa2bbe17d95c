"""Gives a misspelt keyword our own error, with a suggestion, where Python would raise a bare TypeError."""

import difflib
import inspect
from collections.abc import Callable, Collection
from functools import wraps
from typing import Any, TypeVar, cast, get_args

from inms.errors import UnknownKeywordError

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)


def check_keywords(given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise UnknownKeywordError(f"There is no setting {name!r}. {suggestion(name, known)}")


def suggestion(name: str, known: Collection[str]) -> str:
    if close := difflib.get_close_matches(name, known, n=1, cutoff=0.7):
        return f"Did you mean {close[0]!r}?"
    return f"The settings are: {', '.join(known)}." if known else "This call takes none."


def checks_keywords(function: Function, *also: str) -> Function:
    """The function, refusing keywords that are neither its parameters nor keys of its `**options: Unpack[...]`."""
    known = list(also)
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            [options] = get_args(parameter.annotation)
            known += options.__annotations__
        elif name != "self":
            known.append(name)

    def checked(*arguments: Any, **keywords: Any) -> Any:
        check_keywords(keywords, known)
        return function(*arguments, **keywords)

    async def checked_async(*arguments: Any, **keywords: Any) -> Any:
        return await checked(*arguments, **keywords)

    return cast(
        Function, wraps(function)(checked_async if inspect.iscoroutinefunction(function) else checked)
    )


def public_api(cls: Class) -> Class:
    """Apply `checks_keywords` to each public method of a class."""
    for name, member in list(vars(cls).items()):
        if inspect.isfunction(member) and not name.startswith("_"):
            setattr(cls, name, checks_keywords(member))
    return cls
