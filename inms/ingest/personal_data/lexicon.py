"""Tells names from ordinary words, using Faker's lists and the word frequencies of a tokenizer."""

import math
import pkgutil
from functools import cache, lru_cache
from importlib import import_module
from zoneinfo import available_timezones

from inms.runtime import forking
from inms.text.tokens import frequency_rank

_EVERYDAY_RANK = 50_000
_NOT_PEOPLE = (
    "april may june august sunday monday friday french german alexa siri claude chatgpt copilot gemini"
)


@lru_cache(maxsize=4096)
def is_common_word(word: str) -> bool:
    """Whether it is more often written in lower case, as "will" and "rose" are, and "john" is not."""
    return frequency_rank(word.lower()) < frequency_rank(word.capitalize())


def is_rare_word(word: str) -> bool:
    return frequency_rank(word.capitalize()) == frequency_rank(word.lower()) == math.inf


def could_end_a_name(word: str) -> bool:
    """For text in lower case, where "weir" may follow a given name, but "will" is more likely a verb."""
    unusual = frequency_rank(word) > _EVERYDAY_RANK or not is_common_word(word)
    return is_rare_word(word) or (is_surname(word) and unusual)


def is_given_name(word: str) -> bool:
    return word.casefold().partition("-")[0] in _names("first_names")


def is_surname(word: str) -> bool:
    return word.casefold() in _names("last_names")


def is_other_proper_noun(word: str) -> bool:
    """A place, a date or an assistant, many of which are also given names."""
    return word.casefold() in _other_proper_nouns()


@cache
def _names(attribute: str) -> frozenset[str]:
    names: set[str] = set()
    with forking.delay_forks():
        package = import_module("faker.providers.person")
        for locale in pkgutil.iter_modules(package.__path__):
            listed = getattr(import_module(f"{package.__name__}.{locale.name}").Provider, attribute)
            # A few locales compute their list for each instance.
            if not isinstance(listed, property):
                names.update(name.casefold() for name in listed if len(name) > 2)
    return frozenset(names)


@cache
def _other_proper_nouns() -> frozenset[str]:
    with forking.delay_forks():
        from faker.providers.address.en_US import Provider

    cities = [zone.rpartition("/")[2] for zone in available_timezones()]
    return frozenset(
        word.casefold() for word in [*Provider.countries, *Provider.states, *cities, *_NOT_PEOPLE.split()]
    )
