"""Columns that are no inputs unless they are asked for: dates, ids, and whytree's own answers."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from service.engine.compiled import Array
from service.engine.data.frames import Cells, as_series
from service.engine.data.notice import Notice
from service.engine.files.cells import spread
from service.engine.files.dates import is_date
from service.engine.files.kinds import Kind

_FEWEST_ID_ROWS = 50  # to tell an id by its values, where the name does not settle it
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_ID_NAME = re.compile(
    r"(?i:(?:^|[\W_]|[^\x00-\x7f])(?:id|uid|uuid)[\W_]*$|^id[\W_]|^(?:row|rownames|#|unnamed: 0)$)"
    r"|[a-z0-9]I[Dd]$|(?:[编序证账帐卡单]|流水)号码?$"
)
_PARTY = (
    "user|cust|customer|client|member|borrower|applicant|person|loan|app|application|account|contract|order"
)
_PARTY_NAME = re.compile(
    rf"(?i:(?:{_PARTY})[\W_]?(?:id|uid|no|nr|key|ref)$|^(?:id|uid|uuid)$|^(?:id_?card|id_?no|ssn|phone|mobile)$"
    r"|(?:客户|用户|会员|借款人|申请人|合同|借据|账户|身份证|证件|手机)(?:id|编号|号|号码)$)"
)
_CATEGORY_NAME = re.compile(
    r"(?i:branch|store|shop|dealer|merchant|agent|region|city|district|zip|product|channel|type|category)"
    r"|网点|门店|机构|商户|地区|产品|渠道"
)
# These also name counts, price indexes and trade codes.
_POSSIBLE_ID_NAME = re.compile(
    rf"(?i:(?:^|[\W_])(?:no|nr|key|index|idx|serial|ref|number)[\W_]*$|(?:{_PARTY}|row)_?(?:id|num)$|^column_1$)"
    r"|[a-z0-9](?:No|Number|Key)$|(?:号|号码|编码)$"
)

_DATE_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?<!to[\W_])(?:date|datetime|dt|dob)[\W_]*$|^date[\W_]|birth_?(?:day|date)$|ed_(?:at|on)$)"
    r"|[a-z](?<!To)Date$|(?:日期|时间|生日|[请款期生户册]日)$"
)
# These also name amounts and durations.
_POSSIBLE_DATE_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:time|timestamp|ts|day|born|since|start|end|due|maturity|expiry)$|_d$|[a-z]{3}ed$)"
    r"|[a-z](?:Time|At)$|时间戳$"
)
_SECONDS = 6e8, 2.6e9  # 1989 to 2052; a SAS datetime counts from 1960, and fits too
_MONTH_NAME = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
# Periods, and dates from which a spreadsheet has dropped a part.
_PERIOD = (
    rf"^\s*(?:\d\d?-{_MONTH_NAME}|(?:19|20)\d\d ?-?(?:[Qq][1-4]|W\d\d?)|[Qq][1-4][- ]?(?:19|20)\d\d)\s*$"
)

LOG_ANSWERS = ("model", "prediction", "risk", "decision", "grade")
LOG_COLUMNS = ("decision_id", "created_at", "reference", "asked", *LOG_ANSWERS, "reasons")
_SCORED = re.compile(r"prediction|risk|probability_.+|decision|grade|rule|reason_\d+|warnings|error")


def own_answers(names: Sequence[str]) -> list[str]:
    """The columns that the decision log's CSV or a scored file added. Elsewhere `grade` is a real input."""
    present = set(names)
    logged = [own for name in LOG_COLUMNS if (own := _as_logged(name, present)) in present]
    is_log = len(logged) >= 4 and not present.isdisjoint(("decision_id", "asked", "reasons"))
    scored = []
    if present >= {"prediction", "warnings"} or present >= {"prediction", "reason_1"}:
        last = max(at for at, name in enumerate(names) if name in ("reason_1", "warnings", "error"))
        scored = [name for name in names[names.index("prediction") : last + 1] if _SCORED.fullmatch(name)]
    return list(dict.fromkeys(logged * is_log + scored))


def _as_logged(name: str, present: set[str]) -> str:
    while f"whytree_{name}" in present:
        name = f"whytree_{name}"
    return name


def reason_to_leave_out(name: str, cells: Cells, kind: Kind) -> Notice | None:
    """For a column that was given no `type`, and is not among the `features`."""
    exceed = "which every future record would exceed"
    if kind.type == "date":
        code, why = "date_ignored", f'it holds dates, {exceed}. Give it "type": "date"'
    elif kind.values is not None and _are_numbered_dates(name, kind.values):
        code, why = "date_ignored", f'it holds dates saved as numbers, {exceed}. Give it "type": "numeric"'
    elif kind.values is None and _are_periods(as_series(cells)):
        code, why = "date_ignored", f'it holds dates, {exceed}. Give it "type": "categorical"'
    elif _is_id(name, cells, kind):
        code, why = "id_ignored", "it is an id, which says nothing of a new record. Give it a `type`"
    else:
        return None
    return Notice(code=code, feature=name, detail=f"`{name}` is left out: {why} to use it.")


def _are_periods(texts: pl.Series) -> bool:
    sample = texts.gather(spread(len(texts), 256)).drop_nulls()
    return sample.dtype == pl.String and len(sample) > 0 and sample.str.contains(_PERIOD).all()


def _are_numbered_dates(name: str, values: Array) -> bool:
    numbers = values[spread(len(values), 256)].astype(float)
    numbers = numbers[np.isfinite(numbers) & (numbers > 0) & ~np.isin(numbers, (999912, 99991231, 2958465))]
    if not len(numbers) or numbers.max() > 1e19:
        return False
    low, high = numbers.min(), numbers.max()

    def within(least: float, most: float) -> bool:
        return bool(least <= low and high <= most)

    is_named, is_varied = bool(_DATE_NAME.search(name)), len(np.unique(numbers)) > 2
    # Milliseconds and finer, and digits that spell a date, are no amounts.
    if any(within(1e9 * unit, _SECONDS[1] * unit) for unit in (1e3, 1e6, 1e9)):
        return is_named or is_varied
    for days in (numbers * 100 + 1, numbers, numbers // 1e6):  # 202401, 20240105, 20240105093000
        if days.min() > 19e6 and days.max() < 21e6 and not (numbers % 1).any():
            return is_named or (is_varied and all(is_date(f"{day:.0f}") for day in days))
    # Excel saves 2024-01-05 as 45296 once a cell loses its format. Only the name tells it from an amount.
    if is_named:
        return within(10_000, 60_000) or within(*_SECONDS) or within(_SECONDS[0] * 1e3, _SECONDS[1] * 1e3)
    is_unrounded = np.mean(numbers % 25 == 0) < 0.5
    return bool(
        _POSSIBLE_DATE_NAME.search(name) and ((within(25_000, 55_000) and is_unrounded) or within(*_SECONDS))
    )


def _is_id(name: str, cells: Cells, kind: Kind) -> bool:
    is_named = may_be_repeated_id(name)
    if _PANDAS_INDEX.fullmatch(name):
        return True
    if kind.values is None:
        values = as_series(cells).drop_nulls()
    elif is_named or _POSSIBLE_ID_NAME.search(name):
        numbers = kind.values[np.isfinite(kind.values)]
        if not len(numbers) or (numbers % 1).any():
            return False
        if np.median(numbers) >= 1e14:  # Excel keeps a few digits of a long id, so many come out alike.
            return True
        values = pl.Series(numbers)
    else:
        return False
    if is_named:
        n_distinct = values.n_unique()
        return n_distinct == len(values) > 4 or is_repeated_id(name, n_distinct, len(values))
    probe = values.head(_FEWEST_ID_ROWS).to_list()
    return len(set(probe)) == _FEWEST_ID_ROWS and values.n_unique() == len(values)


def may_be_repeated_id(name: str) -> bool:
    return bool(_ID_NAME.search(name) or _PARTY_NAME.search(name))


def is_repeated_id(name: str, n_distinct: int, n_rows: int) -> bool:
    """An id with many rows to each value is a category, unless it is that of a person or a loan."""
    if _CATEGORY_NAME.search(name):
        return False
    fewest, most_rows = (20, 200) if _PARTY_NAME.search(name) else (_FEWEST_ID_ROWS, 10)
    return n_distinct >= fewest and n_rows <= most_rows * n_distinct
