"""Our errors. Each message names the cause and the remedy."""

import importlib
from types import ModuleType


class InmsError(Exception):
    """The base of every error that INMS raises."""


class InputError(InmsError, ValueError):
    """A call was given a value that it cannot take."""


class SettingsError(InputError):
    """A setting or a rubric is unknown or out of range."""


class UnknownKeywordError(SettingsError, TypeError):
    """A call was given a keyword that it does not take. Like Python's own error for that, it is a TypeError."""


class AccessError(InmsError):
    """An agent tried to do something that it has no right to do."""


class StorageError(InmsError):
    """The ledger or the index cannot be opened, read or written."""


class EmbedderMismatchError(StorageError):
    """The pool's vectors were made by another embedder."""


class BacklogFullError(InmsError):
    """Too many pairs are waiting for the judge."""


class ModelError(InmsError):
    """An embedder, a judge or a chat model cannot be loaded, or gave no usable reply."""

    def __init__(self, message: str, *, quoted: str = "") -> None:
        """`quoted` is the part of the message that a model wrote, which is kept out of logs."""
        super().__init__(message)
        self.quoted = quoted


class MissingExtraError(InmsError, ImportError):
    """An optional dependency is not installed."""


def no_such_memory(id: str) -> InputError:
    return InputError(f"The pool has no memory {id!r}. Pass the id of a hit or a verdict.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs the package {error.name!r}, which comes with the extra inms[{extra}]. "
            f'In a clone of INMS, run: pip install ".[{extra}]"'
        ) from error


def describe(error: BaseException) -> str:
    """An error as one line for a reason or a log; ours explain themselves, others need their type."""
    return str(error) if isinstance(error, InmsError) else f"{type(error).__name__}: {error}"
