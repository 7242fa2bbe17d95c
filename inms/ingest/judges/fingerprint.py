"""A digest of a judge's code and settings, which tells it from another judge of the same name.

It is the same in any process that builds the judge in the same way. So it leaves out what differs between processes,
such as addresses, connections and counters, and also credentials, which may be rotated.
"""

import dataclasses
import dis
import hashlib
import inspect
import numbers
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, timedelta
from enum import Enum
from functools import partial
from itertools import pairwise
from pathlib import PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from pydantic import BaseModel

from inms.runtime.failures import report

_MAX_DEPTH = 12
# A larger collection counts by its size alone, so that opening a pool stays quick.
_MAX_ITEMS = 10_000

_PLAIN = (type(None), numbers.Number, bytes, Enum, PurePath, date, timedelta, range)
_CREDENTIAL = re.compile(
    r"secret|passw|credential|authorization|cookie|(?:api|access|private|auth)[_-]?key|(?:^|[_-])token$",
    re.IGNORECASE,
)
_URL_LOGIN = re.compile(r"(?<=://)[^/@\s]{1,500}@")
_ASSIGNMENTS = ("STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL")
_MUTATORS = ("add", "append", "appendleft", "clear", "extend", "pop", "popleft", "setdefault", "update")


def fingerprint(judge: object) -> str:
    try:
        return _Walk(judge).digest(judge)
    except Exception as error:  # noqa: BLE001 - an unusual judge must still work, if only under its name
        report("identifying the judge", error)
        return ""


class _Walk:
    def __init__(self, judge: object) -> None:
        # Objects from other packages, such as an HTTP client, count only by their class.
        self._own_packages = {_package(type(judge))}
        # Holding each value keeps its id from being reused.
        self._seen: dict[int, tuple[object, str]] = {}
        self._depth = 0

    def digest(self, value: object) -> str:
        if isinstance(value, str):
            return _hash(_URL_LOGIN.sub("", value))
        if isinstance(value, _PLAIN):
            return _hash(value)
        if id(value) not in self._seen:
            # This stands for the value within itself, and past the depth limit.
            self._seen[id(value)] = value, _hash(type(value).__qualname__)
            if self._depth < _MAX_DEPTH:
                self._depth += 1
                self._seen[id(value)] = value, _hash((type(value).__qualname__, self._contents(value)))
                self._depth -= 1
        return self._seen[id(value)][1]

    def _contents(self, value: Any) -> object:
        match value:
            case list() | tuple() | set() | frozenset() | dict() if len(value) > _MAX_ITEMS:
                return len(value)
            case list() | tuple():
                return [self.digest(item) for item in value]
            case set() | frozenset():
                return sorted(map(self.digest, value))
            case dict() | MappingProxyType():
                return self._named(value)
            case re.Pattern():
                return value.pattern, value.flags
            case np.ndarray():
                return value.shape, self.digest(value.flat[:_MAX_ITEMS].tolist())
            case type() | ModuleType():
                return value.__name__
            case CodeType():
                return value.co_code, value.co_names, self.digest(value.co_consts)
            case partial():
                return self.digest((value.func, value.args, value.keywords))
            case FunctionType():
                return self._function(value)
            case MethodType():
                return self.digest(value.__func__), self._object(value.__self__, value.__name__)
        if inspect.isbuiltin(value):
            return value.__qualname__, self.digest(value.__self__)
        return self._object(value, "__call__")

    def _named(self, values: Mapping[Any, object], state: Iterable[str] = ()) -> list[tuple[str, str]]:
        skipped = {*state, *(name for name in values if isinstance(name, str) and _CREDENTIAL.search(name))}
        return sorted(
            (self.digest(name), self.digest(value))
            for name, value in [*values.items()]
            if name not in skipped
        )

    def _function(self, function: FunctionType) -> object:
        code, scope = function.__code__, function.__globals__
        self._own_packages.add(_package(function))
        positional = reversed(code.co_varnames[: code.co_argcount])
        values = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
        values |= function.__kwdefaults__ or {}
        values |= dict(_closure(function))
        for step in _instructions(code):
            if step.opname == "LOAD_GLOBAL" and step.argval in scope:
                used = scope[step.argval]
                is_library = isinstance(used, FunctionType) and _package(used) != _package(function)
                values[step.argval] = used.__qualname__ if is_library else used
        return self.digest(code), self._named(values, _changed_by(code, attributes=False))

    def _object(self, value: Any, called: str) -> object:
        """Its settings, and the method that is called with those that this calls."""
        is_own = _package(type(value)) in self._own_packages
        if isinstance(value, BaseModel):
            fields = type(value).model_fields
            settings = {name: held for name, held in vars(value).items() if name in fields}
        elif is_own or dataclasses.is_dataclass(value) or isinstance(value, SimpleNamespace):
            settings = _attributes(value)
        else:
            # A decorator such as lru_cache holds the function that matters.
            return self.digest(getattr(value, "__dict__", {}).get("__wrapped__"))
        members = _members_used(type(value), called) if is_own else {}
        methods = (inspect.unwrap(each) for each in members.values() if isinstance(each, FunctionType))
        state = {name for method in methods for name in _changed_by(method.__code__, attributes=True)}
        return self._named(members | settings, state)


def _hash(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=16).hexdigest()


def _package(defined: type | FunctionType) -> str:
    # A process that multiprocessing spawns gives the main module another name.
    return str(defined.__module__).partition(".")[0].replace("__mp_main__", "__main__")


def _closure(function: FunctionType) -> Iterator[tuple[str, object]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # not assigned yet, like the pool that this judge is being passed to
            continue


def _attributes(value: object) -> dict[str, object]:
    slots = (
        each for cls in type(value).__mro__ for each in vars(cls).values() if inspect.ismemberdescriptor(each)
    )
    held = {slot.__name__: getattr(value, slot.__name__, None) for slot in slots}
    return held | dict(getattr(value, "__dict__", {}))


def _members_used(cls: type, method: str) -> dict[str, object]:
    """A method, with the other methods and the class's constants that it leads to."""
    defined = {name: each for base in reversed(cls.__mro__[:-1]) for name, each in vars(base).items()}
    used, waiting = dict[str, object](), [method]
    while waiting:
        if (name := waiting.pop()) in defined and name not in used:
            member = defined[name]
            used[name] = member = (
                member.fget if isinstance(member, property) else getattr(member, "__func__", member)
            )
            if isinstance(member, FunctionType):
                steps = _instructions(inspect.unwrap(member).__code__)
                waiting += [step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")]
    return used


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _changed_by(code: CodeType, *, attributes: bool) -> set[str]:
    """The attributes, or else the variables, that this code changes. They are state, and not settings."""
    changed = []
    for earlier, step in pairwise(_instructions(code)):
        if step.opname in _ASSIGNMENTS:
            changed.append(step)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in _MUTATORS:
            changed.append(earlier)
    return {str(step.argval) for step in changed if step.opname.endswith("_ATTR") == attributes}
