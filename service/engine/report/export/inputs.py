"""A model's inputs in SQL or PMML, read as `data.parsing.parse` reads them, and predicates on them.

The levels' forms and each character's folding come from `data.categories`. Only the steps that a query must
take on a cell's text are repeated here.
"""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import cast

from service.engine.conditions.syntax import ORDERINGS
from service.engine.conditions.syntax import Test as RuleTest
from service.engine.data.categories import FULL_STOPS, are_numbers, key_of, normalized_key
from service.engine.data.column import Column
from service.engine.data.parsing import UNSEEN
from service.engine.explain.warnings import familiar_range, is_rarely_null
from service.engine.files.cells import BLANKS, MARKERS
from service.engine.report.export.syntax import (
    NEVER,
    Name,
    Operator,
    Predicate,
    Syntax,
    Test,
    all_of,
    among,
    any_of,
    not_exportable,
)
from service.engine.tree.conditions import NOTHING, Condition

_SIGMA, _GAP = "\ufdd0\ufdd1"  # Unicode sets these aside for a program's own use, so no text has them.
_MOST_SIGMAS = 10


class Inputs:
    def __init__(self, syntax: Syntax, columns: Sequence[Column], features: Sequence[int]) -> None:
        self._syntax, self._columns = syntax, columns
        for column in (columns[at] for at in features):
            if column.type == "items" or column.source is not None:
                raise not_exportable(
                    f"The answers depend on `{column.field}`, a column of items, which SQL and PMML have no "
                    "standard way to read. Score the table with whytree, or train with it in `ignore`."
                )
        self.names = {
            at: read_level(syntax, columns[at])
            if columns[at].type == "categorical"
            else read_amount(syntax, columns[at])
            for at in features
        }

    def meets(self, feature: int, condition: Condition) -> Predicate:
        name = self.names[feature]
        bounds = [Test(name, ">", condition.low)] if condition.low > -math.inf else []
        bounds += [Test(name, "<=", condition.high)] if condition.high < math.inf else []
        if condition.rejected:
            bounds.append(Test(name, "not in", self._values(feature, condition.rejected)))
        in_range = all_of(bounds or [Test(name, "is not null")]) if condition.has_range else NEVER
        is_null = Test(name, "is null") if condition.missing else NEVER
        others = (code for code in condition.accepted if not condition.low < code <= condition.high)
        return any_of([in_range, among(name, self._values(feature, others)), is_null])

    def is_true(self, test: RuleTest) -> Predicate:
        """Return the predicate that a test in a rule is true, and so neither false nor unknown."""
        feature, operator, values = test.feature, test.operator, test.values
        if operator in ("is missing", "in"):
            return self.meets(feature, replace(NOTHING, accepted=frozenset(values), missing=operator != "in"))
        excluded = frozenset([*test.unknown, *(values if operator == "not in" else ())])
        bounds = (
            [Test(self.names[feature], cast(Operator, operator), values[0])] if operator in ORDERINGS else []
        )
        return all_of([*bounds, self.meets(feature, Condition(rejected=excluded))])

    def _values(self, feature: int, codes: Iterable[float]) -> tuple[float | str, ...]:
        column = self._columns[feature]
        return tuple(key_at(column, code) if column.type == "categorical" else code for code in sorted(codes))

    def is_unfamiliar(self, feature: int) -> Predicate:
        """Return the predicate that a test of the input raises a warning, as in `explain.warnings`."""
        name, column = self.names[feature], self._columns[feature]
        is_null = Test(name, "is null") if is_rarely_null(column) else NEVER
        if column.type == "categorical":
            return any_of([Test(name, "=", unseen_key(column)), is_null])
        return any_of([self._is_outside(feature), is_null])

    def is_warned_anywhere(self, feature: int) -> Predicate:
        """Return the predicate that the input raises a warning even if no test reads it."""
        column = self._columns[feature]
        is_outside = self._is_outside(feature) if column.range else NEVER
        return any_of([is_outside, among(self.names[feature], self._values(feature, column.warned_codes))])

    def _is_outside(self, feature: int) -> Predicate:
        name, column = self.names[feature], self._columns[feature]
        low, high = familiar_range(column)
        outside = [Test(name, "<", low)] * math.isfinite(low) + [Test(name, ">", high)] * math.isfinite(high)
        not_special = [Test(name, "not in", tuple(column.special))] if column.special else []
        return all_of([any_of(outside), *not_special])

    def are_refused(self) -> Predicate:
        """Return the predicate that the model would refuse to answer the row."""
        faults: list[Predicate] = []
        for feature, name in self.names.items():
            faults += [Test(name, "is null")] if self._columns[feature].required else []
            if self._columns[feature].type != "categorical":
                faults.append(self._syntax.is_infinite(name))
        return any_of(faults)


def key_at(column: Column, code: float) -> str:
    return unseen_key(column) if code == UNSEEN else key_of(column.levels[int(code)], column.case_sensitive)


def unseen_key(column: Column) -> str:
    key = "(unseen)"
    while key in column.codes:
        key += "*"
    return key


def read_amount(syntax: Syntax, column: Column) -> Name:
    """Define the number or the day, which is null if it is one of the column's `missing`."""
    name = syntax.number(column)
    if not column.missing_codes:
        return name
    is_null = any_of([Test(name, "is null"), among(name, column.missing_codes)])
    return syntax.define(column.name, syntax.choose([(is_null, syntax.value(None))], syntax.value(name)))


def read_level(syntax: Syntax, column: Column) -> Name:
    """Define the level's key, which is null if it is missing, and `unseen_key` if it is new."""
    text, null = syntax.text(column), syntax.value(None)
    alike = {form: key_at(column, code) for form, code in column.codes_by_normalized_key.items()}
    known = alike | {form: key_at(column, code) for form, code in column.codes.items()}
    markers = sorted(MARKERS - {""} - set(known)) if column.markers_are_missing else []
    # The other names of true and false, and levels of full stops alone, have no look-alikes.
    literal = {form: key for form, key in known.items() if _is_literal(column, form)}
    lowered = (
        syntax.define(column.name, syntax.lower(syntax.value(text)), True) if literal or markers else text
    )

    choices = [
        (any_of([Test(text, "is null"), among(text, sorted(BLANKS - {""} | column.missing_texts))]), null)
    ]
    keys: dict[str, str | None] = {**known, **dict.fromkeys(sorted(column.missing_texts))}
    if numbers := {form: key for form, key in keys.items() if are_numbers([form])}:
        numbers |= {"-0": numbers["0"]} if "0" in numbers else {}
        choices += _matches(syntax, _plain_number(syntax, column.name, text), numbers)
    alike |= {unicodedata.normalize("NFD", form): key for form, key in alike.items()}
    if column.case_sensitive:
        choices += _matches(syntax, text, alike | known)
    else:
        choices += _matches(syntax, lowered, literal)
        choices += _matches(syntax, _normalized_key(syntax, column.name, text, alike), _with_sigmas(alike))
    choices.append((among(lowered, markers), null))
    return syntax.define(column.name, syntax.choose(choices, syntax.value(unseen_key(column))), is_text=True)


def _is_literal(column: Column, form: str) -> bool:
    is_alias = (
        form not in column.variants and form in column.codes and form != key_at(column, column.codes[form])
    )
    return not column.case_sensitive and (is_alias or not form.strip(FULL_STOPS))


def _matches(syntax: Syntax, text: Name, keys: Mapping[str, str | None]) -> list[tuple[Predicate, str]]:
    """Return choices that map the text to a key. `keys` has the key that each form stands for."""
    forms: defaultdict[str | Name | None, list[str]] = defaultdict(list)
    for form, key in keys.items():
        forms[text if form == key else key].append(form)
    return [(among(text, listed), syntax.value(key)) for key, listed in forms.items()]


def _plain_number(syntax: Syntax, label: str, text: Name) -> Name:
    wide = {char: plain for char, plain in _folds().items() if plain in set("0123456789.-")}
    narrowed = syntax.define(label, syntax.translate(text, wide), is_text=True)
    return syntax.define(label, syntax.without_zeros(narrowed), is_text=True)


def _normalized_key(syntax: Syntax, label: str, text: Name, forms: Collection[str]) -> Name:
    """Define the text's normalised key. Databases are trusted to lower only ASCII, so the rest is mapped."""
    letters = set(FULL_STOPS).union(*forms)
    folds = {char: plain for char, plain in _folds().items() if plain[0] in letters}
    if letters & {"σ", "ς"}:
        folds["Σ"] = _SIGMA
    changes = [(char, folds.pop(char)) for char in list(folds) if len(folds[char]) > 1]
    if " " in letters:  # Runs of spaces become one.
        changes += [(" ", " " + _GAP), (_GAP + " ", ""), (_GAP, "")]
    expression = syntax.translate(text, folds)
    for old, new in changes:
        expression = syntax.replace(expression, old, new)
    return syntax.define(label, syntax.without_end(syntax.lower(expression), FULL_STOPS), is_text=True)


@cache
def _folds() -> dict[str, str]:
    """Return what `normalized_key` makes of each character that it changes, but for ASCII capitals."""
    chars = [char for char in map(chr, range(1, 0x30000)) if not "A" <= char <= "Z"]
    # Between NULs, no character is trimmed or joined to its neighbour.
    folded = zip(chars, normalized_key("\0".join(chars), case_sensitive=False).split("\0"), strict=True)
    return {char: plain for char, plain in folded if plain != char and (len(plain) == 1 or char == "İ")}


def _with_sigmas(keys: dict[str, str]) -> dict[str, str]:
    """List each form with every placing of Σ, whose lower case depends on its neighbours."""
    spelled: dict[str, str] = {}
    for form, key in keys.items():
        if form.count("σ") + form.count("ς") > _MOST_SIGMAS:
            raise not_exportable(
                f"{form!r} has too many spellings to match. Make its column `case_sensitive`."
            )
        spellings = map("".join, product(*((char, "Σ") if char in "σς" else char for char in form)))
        spelled |= {
            each.replace("Σ", _SIGMA): key for each in spellings if each == form or each.lower() == form
        }
    return spelled
