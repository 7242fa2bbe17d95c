"""Phone numbers, checked by phonenumbers, and bank and identity numbers, checked by python-stdnum."""

import re
from collections.abc import Iterator, Sequence

import phonenumbers
from stdnum import iban
from stdnum.br import cpf
from stdnum.cn import ric
from stdnum.es import dni, nie
from stdnum.fi import hetu
from stdnum.fr import nir
from stdnum.in_ import aadhaar, pan
from stdnum.it import codicefiscale
from stdnum.kr import rrn
from stdnum.mx import curp
from stdnum.se import personnummer
from stdnum.us import ssn

from inms.ingest.personal_data.patterns import BEFORE

# Each in its usual written form, because one bare number in ten passes a checksum by chance.
_CHECKED_FORMS = {
    r"[A-Z]{2}\d\d(?:[A-Z\d]{11,30}|(?: (?-i:[A-Z\d]{4})){2,7}(?: \d{1,3})?)": [iban],
    r"\d{3}-\d\d-\d{4}": [ssn],
    r"\d{3}\.\d{3}\.\d{3}-\d\d": [cpf],
    r"\d{17}[\dX]": [ric],
    r"[XYZ\d]\d{7}-?[A-Z]": [dni, nie],
    r"\d{6,8}[-A]\d{3,6}[A-Z\d]": [hetu, personnummer, rrn],
    r"[12](?: \d{2,3}){6}": [nir],
    r"\d{4} \d{4} \d{4}": [aadhaar],
    r"[A-Z]{4,6}\d\d[A-Z\d]{3,12}": [codicefiscale, curp, pan],
}
_CHECKED = [
    (re.compile(rf"(?<![\w/-]){form}(?![\w-])", re.ASCII | re.IGNORECASE), formats)
    for form, formats in _CHECKED_FORMS.items()
]

_DIGIT_GROUPS = re.compile(
    r"(?<![\w/=$€£#.+-])(?<!\d[ ,])\+?\(?\d(?:[ .()-]{0,2}\d){6,14}(?:x\d{1,5})?(?![\w/]|[ .,:-]\d)", re.ASCII
)
_OTHER_NUMBER = re.compile(
    r"\d{1,3}(\.\d{1,3}){3}|\d+\.\d+|(19|20)\d\d([.-]\d\d?){2}.*|(\d\d?[.-]){2}\d{4}|(19|20)\d\d ?- ?\d{4}|.*000"
)
# With no word such as "call" before it, a number needs a country code, a trunk prefix or American grouping.
_PHONE_FORM = re.compile(
    r"\+.*|\(?0\d{1,4}\)?[ .-]\d.{5,}|(1[ .-])?(\(\d{3}\) ?|\d{3}[.-])\d{3}[ .-]\d{4}.*|07\d{9}"
)
_REGIONS = ("US", "GB", "DE", "FR", "IN", "AU", "JP")


def find_checked_numbers(text: str) -> Iterator[tuple[str, int, int]]:
    for pattern, formats in _CHECKED:
        for found in pattern.finditer(text):
            if any(format_.is_valid(found[0]) for format_ in formats):
                yield "account", *found.span()


def find_phone_numbers(text: str, public_values: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    for found in _DIGIT_GROUPS.finditer(text):
        number = found[0]
        if _OTHER_NUMBER.fullmatch(number) and not number.startswith(("+", "(")):
            continue
        announced = BEFORE["phone"].match(text, found.start())
        if (announced or _is_dialable(number)) and not _is_public(number, public_values):
            yield "phone", *found.span()


def _is_dialable(number: str) -> bool:
    return _PHONE_FORM.fullmatch(number) is not None and any(
        phonenumbers.is_possible_number_string(number, region) for region in _REGIONS
    )


def _is_public(number: str, public_values: Sequence[str]) -> bool:
    """A toll-free number belongs to a business. A listed number may be written in another way."""
    matches = (phonenumbers.MatchType.EXACT_MATCH, phonenumbers.MatchType.NSN_MATCH)
    for region in ("US", "GB"):
        try:
            parsed = phonenumbers.parse(number, region)
        except phonenumbers.NumberParseException:
            continue
        if phonenumbers.number_type(parsed) == phonenumbers.PhoneNumberType.TOLL_FREE:
            return True
    return any(phonenumbers.is_number_match(value, number) in matches for value in public_values)
