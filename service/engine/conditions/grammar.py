"""The grammar of conditions, and the faults of a text that breaks it.

A Chinese keyboard's brackets, commas, quotes and signs mean the same as the plain ones.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from typing import Any, Literal, NamedTuple, cast

from lark import Lark, Token, Transformer, UnexpectedInput, v_args

from service.engine.conditions.syntax import (
    Comparison,
    Junction,
    Operator,
    Parsed,
    Value,
    Written,
    fault,
    negated,
)
from service.engine.data.names import WORD
from service.engine.data.notice import quoted
from service.engine.files.item_cells import LONGEST_ITEM, CellFault, item_text

MOST_CHARACTERS, MOST_TESTS, MOST_BRACKETS = 50_000, 500, 20

_GRAMMAR = rf"""
?any: all (_OR all)*
?all: negation (_AND negation)*
?negation: NOT* test
?test: _OPEN any _CLOSE
    | BOOLEAN                                  -> constant
    | field SIGN value                          -> comparison
    | value SIGN field [SIGN value]             -> bounds
    | field [NOT] _IN _OPEN_LIST values _CLOSE_LIST -> membership
    | field [NOT] _IN _OPEN values _CLOSE       -> membership
    | field _IS [NOT] STATE                     -> presence
field: NAME [_OPEN_LIST value _CLOSE_LIST]
values: value (_COMMA value)*
value: NUMBER | DATE | TEXT | BOOLEAN

_OR.2: /or\b/i
_AND.2: /and\b/i
NOT.2: /not\b/i
_IN.2: /in\b/i
_IS.2: /is\b/i
BOOLEAN.2: /(true|false)\b/i
STATE.2: /(missing|present|null)\b/i
NAME: /{WORD}|`([^`]|``)*`/
SIGN: /<>|[<>=!＜＞＝！][=＝]|[<>=＜＞＝≤≥≠]/
DATE.2: /[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}/
NUMBER: /[-+－]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?/
TEXT: /"([^"\\]|\\.)*"|'([^']|'')*'|“[^”]*”|‘[^’]*’|「[^」]*」/
_OPEN: /[(（]/
_CLOSE: /[)）]/
_OPEN_LIST: /[\[［【]/
_CLOSE_LIST: /[\]］】]/
_COMMA: /[,，、]/
%ignore /\s+/
"""

_PLAIN = str.maketrans(dict(zip("＜＞＝！－≤≥≠", [*"<>=!-", "<=", ">=", "!="], strict=True)))
_EQUALITIES = {"=": "in", "==": "in", "!=": "not in", "<>": "not in"}
_MIRRORED = str.maketrans("<>", "><")
_SURROGATE = re.compile("[\ud800-\udfff]")

_EXPECTED = {
    "NAME": "a field's name", "NUMBER": "a value", "SIGN": "a sign such as `<` or `==`", "_IN": "`in`",
    "_IS": "`is`", "STATE": "`missing` or `present`", "_OPEN_LIST": "a list in `[ ]`", "_COMMA": "a comma",
    "_AND": "`and`", "_OR": "`or`", "_CLOSE_LIST": "`]`", "_CLOSE": "`)`", "$END": "the end",
}  # fmt: skip


class _Fault(Exception):
    """Its arguments are a position and a cause."""


class _Field(NamedTuple):
    name: str
    position: int
    item: str | None


def parse(text: str, field: str | None) -> Parsed:
    try:
        return Parsed(_parse(text), field)
    except _Fault as error:
        raise fault(field, *error.args) from None


def _parse(text: str) -> Written:
    if len(text) > MOST_CHARACTERS:
        raise _Fault(MOST_CHARACTERS + 1, f"a condition may have {MOST_CHARACTERS:,} characters at most.")
    if broken := _SURROGATE.search(text):
        raise _Fault(broken.start() + 1, "this is half of a character.")
    parser, seen = _PARSER.parse_interactive(text), Counter[str]()
    try:
        for token in parser.iter_parse():
            seen[token.type] += 1
            if seen["_OPEN"] - seen["_CLOSE"] > MOST_BRACKETS:
                raise _Fault(_at(token), f"brackets may be nested {MOST_BRACKETS} deep at most.")
            if seen["NAME"] > MOST_TESTS:
                raise _Fault(_at(token), f"a condition may have {MOST_TESTS} tests at most.")
        return cast(Written, parser.feed_eof())  # type: ignore[no-untyped-call]
    except UnexpectedInput as error:
        is_end = getattr(getattr(error, "token", None), "type", None) == "$END"
        start = len(text) if is_end else error.pos_in_stream or 0
        raise _Fault(start + 1, _unexpected(text[:start], text[start:])) from None


def _unexpected(before: str, rest: str) -> str:
    # The parser that failed has already taken some steps for the wrong token, so a new one is asked.
    parser: Any = _PARSER.parse_interactive(before)
    parser.exhaust_lexer()
    accepted = parser.accepts()
    if "SIGN" in accepted:  # After a name, `[` opens an item and not a list.
        accepted.discard("_OPEN_LIST")
    *others, last = (words for kind, words in _EXPECTED.items() if kind in accepted)
    expected = f"expected {', '.join(others)} or {last}" if others else f"expected {last}"
    if not rest:
        return f"{expected}, but the text ends."
    word, hint = rest.split()[0], ""
    if word[0] in "\"'“‘「`" and accepted & {"TEXT", "NAME"}:
        hint = " A value goes in a pair of quotes, and a name in a pair of backticks."
    elif "TEXT" in accepted and "NAME" not in accepted:
        is_null = re.match(r"(?i)(null|none|nan|missing)\b", word)
        hint = " Test for a null with `is missing`." if is_null else " Text goes in quotes."
    elif "_IS" in accepted:
        hint = " A name that is not a plain word goes in backticks."
    return f"{expected}, but found {quoted(word)}.{hint}"


@v_args(inline=True)
class _Builder(Transformer[Token, Written]):
    """Each method makes the node of the grammar's rule that has its name."""

    def any(self, *parts: Written) -> Written:
        return _joined("or", parts)

    def all(self, *parts: Written) -> Written:
        return _joined("and", parts)

    def negation(self, *parts: Any) -> Written:
        *nots, test = parts
        return cast(Written, negated(test) if len(nots) % 2 else test)

    def constant(self, token: Token) -> Written:
        return _joined("and" if token.lower() == "true" else "or", ())

    def comparison(self, name: _Field, sign: Token, value: Value) -> Comparison:
        return _comparison(name, _operator(sign), value)

    def bounds(self, low: Value, first: Token, name: _Field, second: Token | None, high: Value) -> Written:
        lower = _comparison(name, _operator(first).translate(_MIRRORED), low)
        if second is None:
            return lower
        if {_operator(first)[0], _operator(second)[0]} not in ({"<"}, {">"}):
            raise _Fault(_at(second), "a range needs two signs that point the same way, as in `1 < x <= 5`.")
        return _joined("and", [lower, self.comparison(name, second, high)])

    def membership(self, name: _Field, negation: Token | None, values: tuple[Value, ...]) -> Comparison:
        return _comparison(name, "not in" if negation else "in", *values)

    def presence(self, name: _Field, negation: Token | None, state: Token) -> Comparison:
        is_present = (state.lower() == "present") != bool(negation)
        return _comparison(name, "is present" if is_present else "is missing")

    def field(self, name: Token, item: Value | None) -> _Field:
        plain = name[1:-1].replace("``", "`") if name[0] == "`" else str(name)
        return _Field(plain, _at(name), _item(item) if item else None)

    def values(self, *values: Value) -> tuple[Value, ...]:
        return values

    def value(self, token: Token) -> Value:
        read, cause = _READERS[token.type]
        try:
            return Value(read(str(token)), _at(token))
        except ValueError:
            raise _Fault(_at(token), f"{quoted(str(token))} {cause}") from None


def _joined(by: Literal["and", "or"], parts: Iterable[Written]) -> Written:
    return Junction(by, tuple(parts))


def _comparison(field: _Field, operator: str, *values: Value) -> Comparison:
    return Comparison(field.name, field.position, cast(Operator, operator), values, field.item)


def _item(written: Value) -> str:
    """Read an item as a cell's is read, so that the two match."""
    with suppress(CellFault):
        if type(written.value) in (str, int) and (text := item_text(written.value)):
            return text
    raise _Fault(written.position, f"an item is a whole number, or text of 1 to {LONGEST_ITEM:,} characters.")


def _operator(sign: Token) -> str:
    plain = sign.translate(_PLAIN)
    return _EQUALITIES.get(plain, plain)


def _at(token: Token) -> int:
    return (token.start_pos or 0) + 1


def _number(text: str) -> int | float:
    """A whole number keeps all its digits, since it may be a level, such as an identity number."""
    text = text.translate(_PLAIN)
    if not math.isfinite(float(text)) or re.match(r"[-+]?[0０]\d", text):
        raise ValueError
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def _text(text: str) -> str:
    if text[0] != '"':
        return text[1:-1].replace("''", "'") if text[0] == "'" else text[1:-1]
    return str(json.loads(text, strict=False)).encode().decode()  # Half of a character cannot be encoded.


_READERS: dict[str, tuple[Any, str]] = {
    "NUMBER": (_number, "must be a finite number with no leading zero. A code goes in quotes."),
    "DATE": (date.fromisoformat, "is not a day of the calendar."),
    "TEXT": (_text, "has a backslash that is no JSON escape. Write a backslash twice."),
    "BOOLEAN": (lambda text: text.lower() == "true", ""),
}
_PARSER = Lark(_GRAMMAR, start="any", parser="lalr", transformer=_Builder())
