"""Masks the credentials that no one has marked: values under a secret's name, and those inside URLs and other text.

Two kinds of text pass through here, and they call for opposite doubts.

- An *outcome* is what a tool or an outside system said: a result, a receipt, an exception. Whatever may be a
  credential is masked.
- A *request* is what a model asked for, and a preview of it. A person approves what they see of it, and the model chose
  every character, so a mask could be used to hide something. There a mask covers only characters that mean nothing
  to a shell, and never a host, a path or a word of a command that is not an option's credential.

Each pattern reads a character a bounded number of times, so the time taken grows with the length of the text alone.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import msgspec

from tallystick.guard.tools.secret_names import ADDRESSES, LONGEST_NAME, ending, is_secret
from tallystick.guard.tools.secret_options import option_values
from tallystick.guard.tools.sensitive import LONG, MASK, scrubbed

PROPOSALS = frozenset({"proposed", "conflict_refused", "arguments_changed"})
"""The events whose payload holds a call's arguments."""
REQUESTS = PROPOSALS | {"previewed", "approval_requested", "confirmation_asked", "permission_decided"}

# Patterns are kept as text, and `re` compiles each on first use: most hooks need none.
_INERT = r"[A-Za-z0-9_.~%+/=:@!*^-]"
_SCHEME = r"(?:(?i:bearer|basic|token|bot) )"
_USERINFO = r"""://([^\s/?#\\"'<>]*)@"""
_UNESCAPED_USERINFO = r"""://([^\s/:@"'<>]*:(?!\d+[/?#])[^\s@"'<>]{1,256})@"""
_INERT_PASSWORD = r"(?:[\w.~%+=:@!*^-]|\$(?![A-Z_{(]))*"
_PASSWORDS_END = r"(?<=[&;|])[\w.~%+:!*^-]+\Z"
_ISSUED = r"(?<![\w./-])(?:sk-ant-|sk-proj-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[abp]-)[A-Za-z0-9_-]{20,}"
"""Keys that say by their first letters who issued them."""
_ISSUERS = ("sk-", "k_live_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "xox")
_NAME = rf"""(?<![\w-])([\w-]{{1,{LONGEST_NAME}}}+)(?:(=)|(\\?["'])?[ ]?[:\uff1a=][ \t]{{0,8}})(\\?["'])?"""
_HEADER = rf"[\w-]+: ?{_SCHEME}?{_INERT}+(?:; ?[\w.-]+={_INERT}*)*"
_QUOTED = r"""(?s)\\.|'[^']*+'?|"(?:\\.|[^"\\])*+"?"""
_COMMAND = r"[ \t][-/|&<>~$]|\$\(|\$\{|`|[;|&] ?[a-z]+ "

_URL_PARAMETERS = frozenset({"key", "sig", "signature", "pass", "sessionid", "xamzsignature", "xgoogsignature"})
_SETTINGS = frozenset({"", "true", "false", "none", "null", "nil", "yes", "no", "on", "off", "required", "disabled"})
_DESCRIPTIONS = frozenset(
    {"host", "hostname", "port", "url", "endpoint", "domain", "path", "database", "region", "user", "username"}
    | {"name", "id", "type", "method", "scope", "scopes", "role", "expires", "expiresin", "expiresat"}
)
"""Inside `credentials` and its like, these fields say whose it is and where it goes."""
_MOST_ECHOES = 64
_TOKEN_LENGTH = 20


def in_outcome(data: Any) -> Any:
    """JSON data that a tool or an outside system gave, with its credentials masked."""
    return Masker(is_request=False).data(data)


def in_request(data: Any) -> tuple[Any, list[str]]:
    """JSON data with its credentials masked, and those of them that are worth looking for in other text."""
    masker = Masker(is_request=True)
    shown = masker.data(data)
    return shown, echoes(masker.found) if masker.found else []


def in_event(kind: str, data: Any) -> Any:
    """The payload of an action's event, with its credentials masked."""
    return Masker(is_request=kind in REQUESTS).data(data)


def in_answer(text: str, arguments: Any) -> str:
    """What a tool said, which may also repeat a credential that it was given."""
    masker = Masker(is_request=True)
    if isinstance(arguments, dict):
        with suppress(RecursionError):
            masker.arguments(arguments)
    return str(scrubbed(in_outcome(text), echoes(masker.found)))


def echoes(credentials: Collection[str]) -> list[str]:
    """Those worth looking for in other text, longest first. There is a limit, since each takes a pass over it."""
    long_enough = [each for each in credentials if len(each) >= LONG and each != MASK]
    return sorted(long_enough, key=lambda each: (-len(each), each))[:_MOST_ECHOES]


class Masker:
    def __init__(self, *, is_request: bool) -> None:
        self._is_request = is_request
        self.found: set[str] = set()
        """The texts that have been masked."""

    def arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """As `data`, but an argument called just `secret` as often says which secret the call is about."""
        shown: dict[str, Any] = self.data(arguments)
        for name in arguments.keys() & {"secret", "secrets"}:
            value = arguments[name]
            texts = value if isinstance(value, list) else [value]
            if all(isinstance(text, str) and not _looks_random(text) for text in texts):
                self.found.difference_update(texts)
                shown[name] = self.data(value)
        return shown

    def data(self, value: Any, secret: str = "") -> Any:
        """`secret` is the secret's name under which the value stands, if it does."""
        if isinstance(value, str):
            return self._secret(secret, value) if secret else self.text(value)
        if isinstance(value, dict):
            return self._fields(value, secret)
        if isinstance(value, list | tuple):
            return [self._item(item, secret) for item in value]
        if secret and type(value) is int and abs(value) >= 100:  # Less is a count, and not a PIN.
            return self._hide(str(value))
        return value

    def text(self, text: str) -> str:
        if "-" in text and " " in text:
            text = self._options(text)
        if len(text) > _TOKEN_LENGTH and any(map(text.__contains__, _ISSUERS)):
            text = re.sub(_ISSUED, lambda key: self._hide(key[0]), text)
        if "@" in text and "://" in text:
            text = re.sub(_USERINFO, self._userinfo, text)
            if not self._is_request:
                text = re.sub(_UNESCAPED_USERINFO, self._userinfo, text)
        if not ("=" in text or ":" in text or "\uff1a" in text):
            return text
        if not self._is_request or _is_data(text):
            return self._pairs(text, spaced=True)
        # In `rm token: dir`, what follows the space is a word of its own. In `-H 'token: abc'` it is not.
        return self._pairs(re.sub(_QUOTED, self._quoted, text), spaced=False)

    def _options(self, text: str) -> str:
        parts = []
        copied = 0
        for start, end in option_values(text):
            if not text.startswith(MASK, start - 1):
                parts += [text[copied:start], self._hide(text[start:end])]
                copied = end
        return "".join([*parts, text[copied:]])

    def _fields(self, fields: dict[Any, Any], secret: str) -> dict[Any, Any]:
        shown: dict[Any, Any] = {}
        label = fields.get("name", fields.get("Name"))
        for key, value in fields.items():
            name = str(key)
            if is_secret(name):
                inner = name
            elif name in ("value", "Value") and isinstance(label, str) and is_secret(label):
                inner = label
            elif secret and ending(name) not in _DESCRIPTIONS:
                inner = secret
            else:
                inner = ""
            shown_key = self.text(key) if "://" in name else key
            if shown_key != key and (shown_key in shown or shown_key in fields):
                shown_key = f"{shown_key} ({len(shown) + 1})"  # Or one entry would cover another.
            if not inner and isinstance(value, str) and _is_url_with_user(name, value):
                shown[shown_key] = self._address(value)
            else:
                shown[shown_key] = self.data(value, inner)
        return shown

    def _item(self, item: Any, secret: str) -> Any:
        """Headers also come as a list of pairs."""
        match item:
            case [str(name), str(value)] if is_secret(name) and (not self._is_request or name[0].isupper()):
                return [name, self._secret(name, value)]
        return self.data(item, secret)

    def _secret(self, name: str, value: str) -> str:
        if value.lower() in _SETTINGS:
            return value
        if ending(name).endswith(ADDRESSES):
            return self._address(value)
        if not self._is_request:
            return self._hide(value)
        if _says_what_is_done(name, value):
            return self.text(value)
        if url := re.match(r"[a-z][a-z0-9+.-]*://[^/?#\s]*[/?#]?", value):
            rest = value[url.end() :]
            return self.text(url[0]) + (rest and self._hide(rest))
        self.found.add(value.rpartition(" ")[2] if re.match(_SCHEME, value) else value)
        return MASK

    def _address(self, value: str) -> str:
        """A connection string keeps its host and database."""
        if "://" not in value and "=" not in value:
            _, at, place = value.rpartition("@")
            return self._hide(value.removesuffix(at + place)) + at + place if at else self._hide(value)
        # A password may hold any sign, so long as the text is a connection string and nothing more.
        is_plain = re.fullmatch(r"[\w+:]+://\S*|(?:[\w ]++=[^\s;]*+[; ]*+)++", value)
        inner = Masker(is_request=self._is_request and not is_plain)
        shown = inner.text(value)
        self.found |= inner.found
        return shown

    def _userinfo(self, match: re.Match[str]) -> str:
        user, colon, password = match[1].partition(":")
        if password == MASK:
            return match[0]
        length = len(password)
        if self._is_request:
            if not re.fullmatch(r"[\w.~%+=@-]*", user):
                return match[0]  # The URL may end inside it, and then it is the host.
            length = _length_of(_INERT_PASSWORD, password)
        # With no password the user is itself a token, unless it is as short as `git` and `admin`.
        is_web = match.string.endswith(("http", "https"), 0, match.start())
        is_token = len(user) >= _TOKEN_LENGTH or (is_web and not password)
        if user and is_token and "." not in user and length == len(password):
            user = self._hide(user)
        # What follows the last sign is one word with the `@` and the host, so it can name no command.
        rest = re.sub(_PASSWORDS_END, lambda end: self._hide(end[0]), password[length:])
        start = self._hide(password[:length]) if length else ""
        return f"://{user}{colon}{start}{rest}@"

    def _quoted(self, match: re.Match[str]) -> str:
        quote = match[0][0]
        inside = match[0][1:-1]
        if len(match[0]) > 2 and match[0][-1] == quote and _is_data(inside):
            return quote + self._pairs(inside, spaced=True) + quote
        return match[0]

    def _pairs(self, text: str, *, spaced: bool) -> str:
        """Masks the value in `name=value`, and with `spaced` also in `name: value` and `"name": "value"`."""
        # In `TOKEN=reboot; $TOKEN` the value is the command.
        variables = set(re.findall(r"\$\{?(\w+)", text)) if self._is_request else set()
        parts = []
        copied = read = 0
        for pair in re.finditer(_NAME, text):
            name = pair[1]
            if pair.start() < read or not (pair[2] or spaced):
                continue
            in_url = bool(pair[2]) and text.endswith(("?", "&", "&amp;", "#"), 0, pair.start())
            if not (is_secret(name) or (in_url and ending(name) in _URL_PARAMETERS)):
                continue
            if ending(name).endswith(ADDRESSES) or text.startswith(MASK, pair.end()):
                continue
            if (value := self._value_after(pair)) is None:
                continue
            read = value.end()
            if name not in variables and self._is_credential(pair, value, in_url):
                parts += [text[copied : value.start(1)], self._hide(value[1])]
                copied = value.end(1)
        return "".join([*parts, text[copied:]])

    def _value_after(self, pair: re.Match[str]) -> re.Match[str] | None:
        if self._is_request:
            value = f"{_INERT}+"
        elif pair[4]:
            value = rf"(?:[^{pair[4][-1]}\\\n]|\\[^\"'])+"
        else:
            value = r"""[^\s&;"'<>\\]*[^\s&;"'<>\\,.)}\]]"""  # The sentence's own punctuation stays.
        if not pair[2] and ending(pair[1]).endswith("cookie"):
            value += rf"(?:; ?[\w.-]+={_INERT}*)*"
        scheme = "" if pair[2] and not pair[4] else f"{_SCHEME}?"
        return re.compile(f"{scheme}({value})").match(pair.string, pair.end())

    def _is_credential(self, pair: re.Match[str], found: re.Match[str], in_url: bool) -> bool:
        value = found[1]
        if value.lower() in _SETTINGS or value == MASK or _is_currency(pair[1], value):
            return False
        is_header = found.start(1) > found.start() or "-" in pair[1] or ending(pair[1]).endswith("cookie")
        is_file = not _looks_random(value) and ("/" in value or "." in value)
        if ending(pair[1]) == "key" and is_file:
            return False  # An object's key in a store.
        if not self._is_request:
            # "Invalid token: expired" is a sentence.
            is_word = value.isalpha() or len(value) < LONG
            return bool(pair[2] or pair[4]) or is_header or not is_word
        if "://" in value or ".." in value or _is_path(value) or pair.string.startswith("(", found.end()):
            return False
        return in_url or not pair[2] or not (is_file or value.startswith("=") or len(value) < LONG)

    def _hide(self, secret: str) -> str:
        self.found.add(secret)
        return MASK


def _is_data(text: str) -> bool:
    """Whether the whole text is one HTTP header or JSON, and so not a command."""
    if text.lstrip().startswith(("{", "[")):
        try:
            msgspec.json.decode(text, type=msgspec.Raw)
        except (ValueError, RecursionError, msgspec.DecodeError):
            return False
        return True
    return re.fullmatch(_HEADER, text) is not None


def _is_url_with_user(name: str, value: str) -> bool:
    """Such a field is no command, so a password in it may hold any sign."""
    return "@" in value and "://" in value and name.lower().endswith(("url", "uri"))


def _says_what_is_done(name: str, value: str) -> bool:
    """Whether a value under a secret's name reads as a command, a file or a currency."""
    if value.startswith("-----BEGIN ") and value.rstrip().endswith("-----"):
        return False
    has_words = " " in value or "\t" in value or "${" in value or "$(" in value
    return _is_path(value) or _is_currency(name, value) or (has_words and re.search(_COMMAND, value) is not None)


def _is_path(value: str) -> bool:
    return value.startswith(("/", "~/", "./", "../")) and not _looks_random(value)


def _is_currency(name: str, value: str) -> bool:
    return name.lower() == "token" and re.fullmatch(r"[a-z]{0,3}[A-Z]{2,5}(\.e)?|0x[0-9a-fA-F]{40}", value) is not None


def _looks_random(text: str) -> bool:
    """Whether it has a long stretch of letters and digits together, as keys do and names do not."""
    return any(not (run.isalpha() or run.isdigit()) for run in re.findall(r"[A-Za-z0-9+]{16,}", text))


def _length_of(pattern: str, text: str) -> int:
    found = re.match(pattern, text)
    return found.end() if found else 0
