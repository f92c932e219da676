"""How each database writes names, constants, and the few functions that are not standard."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import groupby

from service.engine.files.cells import MARKERS
from service.engine.report.export.syntax import SPACES

_DOUBLE = "CAST({0} AS DOUBLE)"
_WHOLE_FLOATS = 2**24  # A 32-bit float holds every whole number up to this.
_AROUND = f"\\A[{SPACES}]+|[{SPACES}]+\\z"


@dataclass(frozen=True)
class Dialect:
    """Most fields are templates for `str.format`, in which `{0}` is the first argument."""

    title: str
    quote: str
    string: Callable[[str], str]
    double: Callable[[float], str]
    number: str
    days: str
    text: str
    without_end: str
    translate: str = "TRANSLATE({0}, {1}, {2})"  # none where REPLACE must be nested
    long: str = "{0}"  # wraps a long expression
    infinity: str = ""  # none where a column cannot hold it
    greatest: str = "GREATEST"
    double_type: str = "DOUBLE"
    text_type: str = "STRING"
    fence: str = ""  # keeps the planner from copying a step's expressions into each of their uses
    nests_with: bool = True
    most_columns: int = 10_000
    most_levels: int = 32  # of CASE within CASE
    same_name: Callable[[str], str | bytes] = str.lower


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _escaped(text: str, also: str) -> str:
    """Escape unprintable characters, which would not survive an editor or a change of line endings."""
    is_safe = [(char.isprintable() or char > "\uffff") and char not in also for char in text]
    return "".join(char if safe else f"\\u{ord(char):04x}" for char, safe in zip(text, is_safe, strict=True))


def _sqlite_string(text: str) -> str:
    runs = [(printable, "".join(run)) for printable, run in groupby(text, str.isprintable)]
    parts = [
        _quoted(run) if printable else f"CHAR({', '.join(str(ord(char)) for char in run)})"
        for printable, run in runs
    ]
    return " || ".join(parts) or "''"


def _postgres_string(text: str) -> str:
    """An E string means the same whatever `standard_conforming_strings` is."""
    escaped = _escaped(text, "\\")
    return "E" * (escaped != text) + _quoted(escaped)


def _mysql_string(text: str) -> str:
    """Hexadecimal means the same whether or not NO_BACKSLASH_ESCAPES is on."""
    return _quoted(text) if _escaped(text, "\\") == text else f"_utf8mb4 X'{text.encode().hex()}'"


def _hive_string(text: str) -> str:
    """`${name}` would be substituted, and some clients end the statement at any semicolon."""
    return "'" + _escaped(re.sub(r"['\\]", r"\\\g<0>", text), "$;") + "'"


def _sqlite_double(value: float) -> str:
    """SQLite can misread a decimal that lies near the middle of two doubles, or has an extreme exponent.
    Such a number is written as a whole number times powers of two, which is exact."""
    error = abs(Fraction(repr(value)) - Fraction(value)) / Fraction(math.ulp(value))
    if not value or (error < 0.49 and 1e-10 < abs(value) < 1e18):
        return repr(value)
    fraction, exponent = math.frexp(value)
    operator, (times, rest) = "*" if exponent > 53 else "/", divmod(abs(exponent - 53), 62)
    powers = "".join(f" {operator} {2**power}" for power in [62] * times + [rest])
    return f"({int(fraction * 2**53)} * 1.0{powers})"


def _shortest(rounded: Callable[[int], str]) -> str:
    """End a CASE that reads a 32-bit float as the decimal that it prints as, as `dtypes.widened` does.

    `rounded` gives the number with so many digits. Nine always tell one float from another.
    """
    tries = [f"WHEN CAST({rounded(digits)} AS FLOAT) = {{0}} THEN {rounded(digits)} " for digits in (6, 7, 8)]
    return f"{''.join(tries)}ELSE {rounded(9)} END"


def _java_number(is_nan: str, is_no_float: str) -> str:
    """Read a number in Spark or Hive. Before version 19, Java prints a large float with excess digits."""
    return (
        f"CASE WHEN {is_nan} THEN NULL WHEN {is_no_float} THEN {_DOUBLE} "
        f"WHEN {{0}} IS NULL OR ABS({_DOUBLE}) < {_WHOLE_FLOATS} THEN CAST(CAST({{0}} AS STRING) AS DOUBLE) "
    ) + _shortest(lambda digits: f"CAST(PRINTF('%.{digits - 1}e', {_DOUBLE}) AS DOUBLE)")


# Any SQLite column can hold text. What is neither a number nor a marker of a null becomes infinity.
_SQLITE_ELSE = f"WHEN LOWER(TRIM({{0}})) NOT IN ({', '.join(map(_quoted, sorted(MARKERS)))}) THEN 9e999 END"
_SQLITE = Dialect(
    "SQLite",
    '"',
    _sqlite_string,
    _sqlite_double,
    number="CASE WHEN {0} = CAST({0} AS NUMERIC) THEN CAST({0} AS REAL) " + _SQLITE_ELSE,
    days="CASE WHEN DATE(SUBSTR({0}, 1, 10), '+0 days') = SUBSTR({0}, 1, 10) "
    "THEN JULIANDAY(SUBSTR({0}, 1, 10)) - 2440587.5 " + _SQLITE_ELSE,
    text=f"TRIM({{0}}, {_sqlite_string(SPACES)})",
    without_end="RTRIM({0}, '{1}')",
    translate="CASE WHEN {0} GLOB '*[' || {1} || ']*' THEN (WITH RECURSIVE r(s, a, b) AS "
    "(SELECT {0}, {1}, {2} UNION ALL SELECT REPLACE(s, SUBSTR(a, 1, 1), SUBSTR(b, 1, 1)), SUBSTR(a, 2), "
    "SUBSTR(b, 2) FROM r WHERE a <> '') SELECT s FROM r WHERE a = '') ELSE {0} END",
    infinity="9e999",
    greatest="MAX",
    double_type="REAL",
    text_type="TEXT",
    fence="LIMIT -1 OFFSET 0",
    most_columns=2000,
    most_levels=10,  # Before 3.46 its parser has a stack of 100.
    same_name=lambda name: name.encode().lower(),
)
_POSTGRES = Dialect(
    "PostgreSQL",
    '"',
    _postgres_string,
    lambda value: f"{value!r}::float8",
    number="NULLIF(CASE WHEN pg_typeof(COALESCE({0}, NULL)) = 'real'::regtype "
    "THEN CAST(CAST({0} AS text) AS float8) ELSE CAST({0} AS float8) END, 'NaN')",
    days="(CAST({0} AS date) - DATE '1970-01-01')",
    text=f'BTRIM(CAST({{0}} AS text) COLLATE "C", {_postgres_string(SPACES)})',
    without_end=_SQLITE.without_end,
    infinity="'Infinity'::float8",
    double_type="float8",
    text_type="text",
    fence="OFFSET 0",
    most_columns=1664,
    same_name=lambda name: name.encode()[:63],
)
# A FLOAT shows itself by printing only six digits. BIT(1) prints as a byte.
_MYSQL_NUMBER = (
    f"CASE WHEN {_DOUBLE} % 1 = 0 AND ABS({_DOUBLE}) < {_WHOLE_FLOATS} THEN {_DOUBLE} "
    f"WHEN CAST(CAST({{0}} AS CHAR) AS DOUBLE) = {_DOUBLE} THEN {_DOUBLE} "
    + _shortest(lambda digits: f"ROUND({_DOUBLE}, {digits - 1} - FLOOR(LOG10(ABS({_DOUBLE}))))")
)
_MYSQL_TEXT = (
    "CASE WHEN CHARSET({0}) = 'binary' AND CAST({0} AS BINARY) IN (X'00', X'01') "
    "THEN CONVERT(ORD({0}) USING utf8mb4) ELSE CONVERT({0} USING utf8mb4) END"
)
_MYSQL = Dialect(
    "MySQL",
    "`",
    _mysql_string,
    lambda value: repr(value) if "e" in repr(value) else f"{value!r}e0",
    number=_MYSQL_NUMBER,
    days="DATEDIFF({0}, '1970-01-01')",
    text=f"REGEXP_REPLACE({_MYSQL_TEXT} COLLATE utf8mb4_0900_bin, {_mysql_string(_AROUND)}, '')",
    without_end="REGEXP_REPLACE({0}, '[{1}]+$', '')",
    translate="",
    text_type="CHAR",
    fence=f"LIMIT {2**64 - 1}",
    most_columns=1017,
)
_SPARK = Dialect(
    "Spark",
    "`",
    _hive_string,
    lambda value: f"{value!r}D",
    number=_java_number("ISNAN(CAST({0} AS DOUBLE))", "TYPEOF({0}) <> 'float'"),
    days=_MYSQL.days,
    text=f"REGEXP_REPLACE(CAST({{0}} AS STRING), {_hive_string(_AROUND)}, '')",
    without_end="REGEXP_REPLACE({0}, '[{1}]+$', '')",
    infinity="CAST('Infinity' AS DOUBLE)",
    # Spark compiles an expression in memory that grows as the square of its length, but interprets a sort.
    long="ARRAY_SORT(ARRAY({0}))[0]",
    nests_with=False,
)
# Hive has no TYPEOF, but a whole number loses its last digit when it shares a type with a FLOAT.
_HIVE = replace(
    _SPARK,
    title="Hive",
    long="{0}",
    number=_java_number(
        "CAST({0} AS STRING) = 'NaN'",
        f"CAST(COALESCE({_WHOLE_FLOATS + 1}, {{0}}) AS DOUBLE) > {_WHOLE_FLOATS}",
    ),
)

DIALECTS = {
    "sqlite": _SQLITE,
    "postgres": _POSTGRES,
    "postgresql": _POSTGRES,
    "mysql": _MYSQL,
    "spark": _SPARK,
    "hive": _HIVE,
}
