"""Columns that are left out unless they are asked for: dates, ids, and whytree's own answers."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import polars as pl

from service.engine.data.frames import Cells, as_series
from service.engine.data.notice import Notice
from service.engine.files.dates import is_date
from service.engine.files.inference import InferredColumn
from service.engine.jit import Array
from service.engine.sampling import systematic_sample

_FEWEST_ID_ROWS = 50  # to tell an id by its values, where the name does not settle it
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_PARTY = (
    "user|cust|customer|client|member|borrower|applicant|person|loan|app|application|account|acct|card|cif"
    "|contract|order"
)
_CHINESE_PARTY = "客户|用户|会员|借款人|申请人|合同|借据|账户|证件|手机"
_PARTY_NAME = re.compile(
    rf"(?i:(?:{_PARTY})[\W_]?(?:id|uid|no|nr|num|number|code|key|ref)$|^(?:id|uid|uuid|ssn|phone|mobile)$"
    rf"|^id_?(?:card|no|number)$|(?:{_CHINESE_PARTY})(?:id|编号|号|号码|编码|代码)$|身份证(?:号码?)?$)"
)
_ID_NAME = re.compile(
    r"(?i:(?:^|[\W_]|[^\x00-\x7f])(?:id|uid|uuid)[\W_]*$|^(?:row|rownames|#|unnamed: 0)$)"
    r"|[a-z0-9]I[Dd]$|(?:[编序证账帐卡单]|流水)号码?$"
)
_COUNT_NAME = re.compile(r"(?i:no|nr|num|number)$")  # `loan_num` may be how many loans
_CATEGORY = (
    "branch|store|shop|dealer|merchant|agent|region|city|district|zip|product|channel|type|category"
    "|网点|门店|机构|商户|地区|产品|渠道"
)
_CATEGORY_NAME = re.compile(rf"(?i:{_CATEGORY})")
_CODE_NAME = re.compile(
    rf"(?i:(?:(?<![a-z])(?:{_CATEGORY}|state|province|country|race|ethnicity)|code|省份?|城市|民族|[代编]码)$)"
)
# These names may be an id's, but also a score's, a price index's or a trade code's.
_POSSIBLE_ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:no|nr|key|index|idx|serial|ref|number)[\W_]*$|(?:^|[\W_])id[\W_]|row_?(?:id|num)$"
    r"|^column_1$)|[a-z0-9](?:No|Number|Key)$|(?:号|号码|编码)$"
)

# `paid_to_date`, `update`, `candidate`, `mandate` and `validate` name no date.
_DATE_NAME = re.compile(
    r"(?i:(?<!to|up)(?<!ndi|man|ali)(?<!to[\W_])date(?:time)?[\W_]*$"
    r"|(?:^|[\W_])(?:dt|dob)[\W_]*$|^date[\W_]|birth_?day$"
    r"|ed_(?:at|on)$)|(?:日期|时间|生日|[请款期生户册]日)$"
)
# These names may be a date's, but also an amount's or a duration's.
_POSSIBLE_DATE_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:time|timestamp|ts|day|born|since|start|end|due|maturity|expiry)$|_d$|[a-z]{3}ed$)"
    r"|[a-z](?:Time|At)$|时间戳$"
)
_AMOUNT_NAME = re.compile(r"(?i:amount|amt|total|sum|balance|income|salary|price|limit|value|principal)")
_SECONDS = 6e8, 2.6e9  # 1989 to 2052; a SAS datetime counts from 1960, and fits too
_MONTH_NAME = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
# Periods, and dates from which a spreadsheet has dropped a part.
_PERIOD = (
    rf"\d\d?-{_MONTH_NAME}|(?:19|20)\d\d ?-?(?:[Qq][1-4]|W\d\d?)|[Qq][1-4][- ]?(?:19|20)\d\d"
    r"|\d\d年\d\d?月(?:\d\d?日)?"
)

LOG_ANSWERS = ("model", "prediction", "risk", "decision", "grade", "score", "decided_by", "rules")
LOG_COLUMNS = ("decision_id", "created_at", "reference", "asked", *LOG_ANSWERS, "reasons")
_SCORED = re.compile(
    r"prediction|risk|probability_.+|decision|grade|score|decided_by|rules?|reason_\d+|warnings|error"
    r"|reason_\d+_text|base_contribution|contribution_(?s:.+)"
)


def answer_columns(names: Sequence[str]) -> dict[str, Notice]:
    """Find the columns that a decision export or a scored file added. Elsewhere `grade` is an input."""
    present = set(names)
    # An export without `decided_by` has no `score` or `rules` of whytree's either.
    known = [name for name in LOG_COLUMNS if "decided_by" in present or name not in ("score", "rules")]
    logged = [own for name in known if (own := _as_logged(name, present)) in present]
    is_log = len(logged) >= 4 and not present.isdisjoint(("decision_id", "asked", "reasons"))
    scored = []
    if present >= {"prediction", "warnings"} or present >= {"prediction", "reason_1"}:
        last = max(at for at, name in enumerate(names) if name in ("reason_1", "warnings", "error"))
        scored = [name for name in names[names.index("prediction") : last + 1] if _SCORED.fullmatch(name)]
    why = "it is part of whytree's answer. Give it a `type`"
    return {name: _left_out(name, "answer_ignored", why) for name in logged * is_log + scored}


def _as_logged(name: str, present: set[str]) -> str:
    while f"whytree_{name}" in present:
        name = f"whytree_{name}"
    return name


def reason_to_leave_out(name: str, cells: Cells, parsed: InferredColumn) -> Notice | None:
    """Say why a column with no declared `type`, and not among the `features`, is left out, if it is."""
    exceed = "which every future record would exceed"
    if parsed.type == "items":
        return None
    if parsed.type == "date":
        code, why = "date_ignored", f'it holds dates, {exceed}. Give it "type": "date"'
    elif parsed.values is not None and _are_numbered_dates(name, parsed.values):
        code, why = "date_ignored", f'it holds dates saved as numbers, {exceed}. Give it "type": "numeric"'
    elif parsed.values is None and _are_periods(name, as_series(cells)):
        code, why = "date_ignored", f'it holds dates, {exceed}. Give it "type": "categorical"'
    elif _is_id(name, cells, parsed):
        code, why = "id_ignored", "it is an id, which says nothing of a new record. Give it a `type`"
    else:
        return None
    return _left_out(name, code, why)


def _left_out(name: str, code: str, why: str) -> Notice:
    return Notice(code=code, feature=name, detail=f"`{name}` is left out: {why} to use it.")


def _are_periods(name: str, texts: pl.Series) -> bool:
    sample = texts.gather(systematic_sample(len(texts), 256)).drop_nulls()
    forms = rf"{_PERIOD}|\d{{6,8}}" if _DATE_NAME.search(name) else _PERIOD  # such as 05012023
    return (
        sample.dtype == pl.String and len(sample) > 0 and sample.str.contains(rf"^\s*(?:{forms})\s*$").all()
    )


def _are_numbered_dates(name: str, values: Array) -> bool:
    numbers = values[systematic_sample(len(values), 256)].astype(float)
    numbers = numbers[np.isfinite(numbers) & (numbers > 0) & ~np.isin(numbers, (999912, 99991231, 2958465))]
    if not len(numbers) or numbers.max() > 1e19:
        return False
    low, high = numbers.min(), numbers.max()

    def within(least: float, most: float) -> bool:
        return bool(least <= low and high <= most)

    # Excel saves 2024-01-05 as 45296. Only the name tells that from an amount.
    if _DATE_NAME.search(name) and within(10_000, 60_000 if _AMOUNT_NAME.search(name) else np.inf):
        return True
    # Milliseconds and finer, and digits that spell a date, are no amounts.
    if len(np.unique(numbers)) > 2:
        if any(within(1e9 * unit, _SECONDS[1] * unit) for unit in (1e3, 1e6, 1e9)):
            return True
        for days in (numbers * 1e4 + 1, numbers * 100 + 1, numbers, numbers // 1e4, numbers // 1e6):
            if days.min() > 19e6 and days.max() < 21e6:  # 2024.01, 202401, 20240105, and with a time
                return all(abs(day - round(day)) < 1e-6 and is_date(f"{day:.0f}") for day in days)
    if not _POSSIBLE_DATE_NAME.search(name) or _AMOUNT_NAME.search(name):
        return False
    is_days, is_seconds = within(25_000, 55_000), within(*_SECONDS)
    return (is_days or is_seconds) and bool(np.mean(numbers % (25 if is_days else 1000) == 0) < 0.5)


def _is_id(name: str, cells: Cells, parsed: InferredColumn) -> bool:
    is_named = may_be_repeated_id(name)
    if _PANDAS_INDEX.fullmatch(name):
        return True
    if parsed.values is None:
        values = as_series(cells).drop_nulls()
    elif is_named or _POSSIBLE_ID_NAME.search(name):
        numbers = parsed.values[np.isfinite(parsed.values)]
        if not len(numbers) or (numbers % 1).any():
            return False
        if np.median(numbers) >= 1e14:  # Excel keeps a few digits of a long id, so many come out alike.
            return True
        values = pl.Series(numbers)
    else:
        return False
    if is_repeated_id(name, values):
        return True
    fewest = 5 if is_named and not _COUNT_NAME.search(name) else _FEWEST_ID_ROWS
    return len(set(values.head(fewest).to_list())) == fewest and values.n_unique() == len(values)


def are_codes(name: str, values: Array) -> bool:
    """Whether a column's numbers are ids, codes or periods such as 202401, and so have no ranges."""
    is_named = may_be_repeated_id(name) or _CODE_NAME.search(name)
    return bool(is_named and not (values % 1 > 0).any()) or _are_numbered_dates(name, values)


@lru_cache(1024)
def may_be_repeated_id(name: str) -> bool:
    return bool(_ID_NAME.search(name) or names_a_party(name))


def names_a_party(name: str) -> bool:
    """Whether the name is that of a person's or a loan's id."""
    return bool(_PARTY_NAME.search(name))


def is_repeated_id(name: str, values: pl.Series) -> bool:
    """An id with many rows to each value is a category, unless it is that of a person or a loan."""
    if not may_be_repeated_id(name) or _CATEGORY_NAME.search(name):
        return False
    values = values.drop_nulls()
    n_distinct = values.n_unique()
    if _COUNT_NAME.search(name):
        is_dense = values.dtype.is_numeric() and bool((values < 5 * n_distinct).all())
        # The small values of a count are far commoner than its large ones, which is not so of ids.
        if n_distinct < _FEWEST_ID_ROWS or (is_dense and (values <= n_distinct / 5).sum() > len(values) / 2):
            return False
    fewest, most_rows = (20, 200) if names_a_party(name) else (_FEWEST_ID_ROWS, 10)
    return fewest <= n_distinct < len(values) <= most_rows * n_distinct
