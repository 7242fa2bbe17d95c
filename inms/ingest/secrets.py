"""Credentials in a text, found by their vendor's format or by the text before them.

Every pattern is bounded, or consumes all that it scans and leaves further checks to a function,
so the cost is linear in the text.
"""

import importlib
import logging
import re
import warnings
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

_REMOVED = "[secret removed]"

# The modules of detect-secrets whose formats are exact. Its entropy and keyword detectors flag hashes and code.
_DETECTORS = {
    "aws": "AWSKeyDetector",
    "azure_storage_key": "AzureStorageKeyDetector",
    "discord": "DiscordBotTokenDetector",
    "github_token": "GitHubTokenDetector",
    "gitlab_token": "GitLabTokenDetector",
    "mailchimp": "MailchimpDetector",
    "pypi_token": "PypiTokenDetector",
    "sendgrid": "SendGridDetector",
    "slack": "SlackDetector",
    "square_oauth": "SquareOAuthDetector",
    "stripe": "StripeDetector",
    "telegram_token": "TelegramBotTokenDetector",
}
_JWT = "JSON Web Token"
# Formats that it lacks, or matches only in part.
_NEWER_FORMATS = (
    ("Anthropic API Key", r"sk-ant-[\w-]{20,}"),
    ("OpenAI Token", r"sk-[\w-]{20,}"),
    ("GitHub Token", r"github_pat_\w{22,}"),
    ("Google API Key", r"AIza[\w-]{35}"),
    ("Google OAuth Secret", r"GOCSPX-[\w-]{20,}|ya29\.[\w.-]{30,}[\w-]"),
    ("Groq API Key", r"gsk_[^\W_]{40,}"),
    ("Hugging Face Token", r"hf_[^\W_]{30,}"),
    ("LangSmith API Key", r"lsv2_(?:pt|sk)_\w{32,}"),
    ("LlamaCloud API Key", r"llx-[^\W_]{40,}"),
    ("npm Token", r"npm_[^\W_]{36}"),
    ("Slack Token", r"(?:xapp|xox[cde])-[\w-]{20,}"),
    ("Stripe Access Key", r"(?:[rs]k_test|whsec)_[^\W_]{24,}"),
    ("xAI API Key", r"xai-[^\W_]{40,}"),
    (_JWT, r"eyJ[\w-]+(?:\.[\w-]+){0,4}"),
)
# Every format has 20 such characters in a row and prose does not, so most texts never load the library.
_LONG_RUN = re.compile(r"(?<![\w+/-])[\w+/-]{20}", re.ASCII)
# After a written-out "\n" or "%20", a token starts although a letter or digit stands before it.
_TOKEN_START = r"(?:(?<![^\W_])|(?<=\\[nrt])|(?<=%[23][0AD]))"

_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    r"(?P<body>(?:[^-]++|-(?!----))*+)(?P<end>-----END [A-Z0-9 ]{1,40}-----)?"
)
_KEY_LINE = re.compile(r"[A-Za-z0-9+/=]{20,}(?:\r?\n[A-Za-z0-9+/=]{1,19}$)?", re.MULTILINE)
# An AWS secret has no prefix, and often appears unlabelled beside the key's id. Commit hashes are as long, so skip hex.
_AWS_SECRET = re.compile(r"(?<![\w/+])(?![0-9a-f]{40})[A-Za-z0-9/+]{40}(?![\w/+])", re.ASCII)
_URL_PASSWORD = re.compile(r"://(?P<user>[^\s:/?#\"\\]*+):(?P<value>[^\s/?\"\\]+)@(?=[\w\[])")
_AUTHORIZATION = re.compile(
    r"(?:[Bb]earer|BEARER|: ?\\?[\"']?(?:Basic|Token)) +(?P<value>[\w.~+/-]{16,}=*)", re.ASCII
)
_NAME_HINT = re.compile("key|secret|token|passw")
_NAMED = re.compile(
    r"""(?P<name>(?i:(?:api|access|secret|private|subscription)[ _-]?key|secret|passw(?:or)?d
                    |(?:api|access|auth|bot|refresh|session)[ _-]?token|\btoken)|_TOKEN)
        [\\"'\]*]{0,3}(?:\ {0,20}(?:=>|:=|[:=])|\ is:?|(?<=_key)(?=\ ))[\ *]{0,20}
        (?P<quote>\\?["'`])?(?P<value>(?(quote)[^\s"'`\\]|[\w+/=.~!@\#$%^*-]){8,}+)""",
    re.ASCII | re.VERBOSE,
)
_MIN_KEY = 16

_FILLER = re.compile(r"[xX]{6}|0{16}|(?<![^\W_])(?:[Yy]our|YOUR|(?:here|HERE|REDACTED)(?![^\W_]))")
_PLACEHOLDER = re.compile(
    r"^[$%<\[{]|[{}]|\.\.\.|…|\*\*\*|^x+$|^(?:my|db)?[_-]?(?:pass|pwd?|secret|token|test)\d{0,3}$"
    r"|^[a-z_-]{0,20}(?:passw(?:or)?d|api[_-]?key)[a-z_-]{0,20}1?2?3?4?$"
    r"|(?<![a-z])(?:example|placeholder|change[_-]?me|dummy|redacted)",
    re.IGNORECASE,
)
# Words and small numbers, as in `settings.oauth2_key`, `/run/secrets/db1` or `sk-learn-v2-pipeline`.
_WORDS = re.compile(r"(?:[_./~-]*+(?:[A-Z]?[a-z]{2,15}+|[A-Z]{2,15}+|[a-z](?=\d))\d{0,4}+)++[_./-]*")
_SEPARATOR = re.compile(r"[_./-]")


class _Found(NamedTuple):
    start: int
    end: int
    kind: str


def find_secrets(text: str) -> list[str]:
    """The kinds of secret in the text, each once. Never the values."""
    return list(dict.fromkeys(found.kind for found in _secrets(text)))


def without_secrets(text: str) -> str:
    kept, position = [], 0
    for found in _secrets(text):
        kept += [text[position : found.start], _REMOVED]
        position = found.end
    return "".join(kept) + text[position:]


def _secrets(text: str) -> list[_Found]:
    """Matches in text order. Overlapping ones are merged, and keep the kind of the earliest or most specific."""
    merged: list[_Found] = []
    finds = [*_private_keys(text), *_in_a_known_format(text), *_by_context(text)]
    if any(found.kind.startswith("AWS") for found in finds):
        finds += (_Found(*key.span(), "AWS Secret Key") for key in _AWS_SECRET.finditer(text))
    for found in sorted(finds, key=lambda found: found.start):
        if merged and found.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(found.end, merged[-1].end))
        else:
            merged.append(found)
    return merged


def _private_keys(text: str) -> Iterator[_Found]:
    for block in _PRIVATE_KEY.finditer(text):
        if lines := list(_KEY_LINE.finditer(text, *block.span("body"))):
            yield _Found(block.start(), block.end() if block["end"] else lines[-1].end(), "Private Key")


def _in_a_known_format(text: str) -> Iterator[_Found]:
    if not _LONG_RUN.search(text):
        return
    pattern, kinds = _formats()
    for token in pattern.finditer(text):
        kind = kinds[str(token.lastgroup)]
        whole = kind != _JWT or token[0].count(".") >= 2
        if whole and not _FILLER.search(token[0]) and not _is_a_name(token[0]):
            yield _Found(*token.span(), kind)


def _by_context(text: str) -> Iterator[_Found]:
    for url in _URL_PASSWORD.finditer(text):
        if url["value"] != url["user"] and not _is_a_placeholder(url["value"]):
            yield _Found(*url.span("value"), "Password in a URL")
    for header in _AUTHORIZATION.finditer(text):
        if _looks_generated(header["value"]):
            yield _Found(*header.span("value"), "Authorization Token")
    if _NAME_HINT.search(text.lower()):
        for named in _NAMED.finditer(text):
            if _is_a_credential(named):
                yield _Found(*named.span("value"), "Named Key or Password")


def _is_a_credential(named: re.Match[str]) -> bool:
    value = named["value"]
    if named["name"].lower().startswith("passw"):
        # Unquoted, `password = hash2` is code, but `PASSWORD=hunter22` is a setting.
        literal = named["quote"] or " = " not in named[0]
        mixed = re.search(r"\d", value) and re.search("[A-Za-z]", value)
        return bool(literal and mixed) and not _is_a_placeholder(value) and not _is_a_name(value)
    return len(value) >= _MIN_KEY and _looks_generated(value)


def _looks_generated(value: str) -> bool:
    varied = re.search(r"\d|[a-z][A-Z]{2}", value) and re.search("[A-Za-z]", value)
    return bool(varied) and "://" not in value and not _is_a_placeholder(value) and not _is_a_name(value)


def _is_a_placeholder(value: str) -> bool:
    return bool(_FILLER.search(value) or _PLACEHOLDER.search(value))


def _is_a_name(value: str) -> bool:
    """Words joined by separators, none of them long enough to be the random part of a key."""
    parts = _SEPARATOR.split(value.rstrip("."))
    return len(parts) > 1 and max(map(len, parts)) < _MIN_KEY and bool(_WORDS.fullmatch(value))


@cache
def _formats() -> tuple[re.Pattern[str], dict[str, str]]:
    """One pattern for all formats, and the kind that each of its groups stands for."""
    formats = [*_library_formats(), *_NEWER_FORMATS]
    kinds = {f"format{place}": kind for place, (kind, _) in enumerate(formats)}
    choices = "|".join(f"(?P<{group}>{source})" for group, (_, source) in zip(kinds, formats, strict=True))
    # Vendors lengthen their keys, so a match runs on to the end of the token.
    return re.compile(rf"{_TOKEN_START}(?:{choices})[\w-]*", re.ASCII), kinds


def _library_formats() -> Iterator[tuple[str, str]]:
    """Only the detectors' patterns are used: their methods read global settings and can call the vendor."""
    shown_by = warnings.showwarning
    modules = {name: importlib.import_module(f"detect_secrets.plugins.{name}") for name in _DETECTORS}
    # Importing it sends the whole program's warnings to logging.
    if warnings.showwarning is not shown_by:
        logging.captureWarnings(False)
    for name, module in modules.items():
        detector = getattr(module, _DETECTORS[name])
        # AWS's second pattern spans a whole assignment, of which `_NAMED` finds the value.
        for pattern in detector.denylist[: 1 if name == "aws" else None]:
            yield detector.secret_type, f"(?{'i' if pattern.flags & re.IGNORECASE else ''}:{pattern.pattern})"
