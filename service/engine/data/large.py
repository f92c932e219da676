"""Which tables train by partitions, and with which options."""

from typing import Any

from service.engine.options import TrainOptions
from service.engine.params import check_params
from service.errors import Invalid

MOST_ROWS, MOST_CELLS = 1_000_000, 100_000_000  # of a table that trains whole

_WHAT_RUNS = (
    "A folder trains `gbdt`, `scorecard`, or `cart` with `params.max_bins`, on numbers, dates and "
    "categories. It is validated by `fraction`, `group`, `column` with `from`, `dataset` or `none`."
)


def is_large(height: int, width: int) -> bool:
    return height > MOST_ROWS or height * width > MOST_CELLS


def unsupported(field: str, what: str) -> Invalid:
    return Invalid(
        "unsupported_on_folder", f"{what} needs the whole table in memory. {_WHAT_RUNS}", field=field
    )


def no_items(name: str) -> Invalid:
    return unsupported(name, f"`{name}` is a column of items. Unless it is ignored, it")


def check_partitioned(options: TrainOptions) -> None:
    """Refuse the options that cannot train by partitions, whatever the table."""
    params = check_params(options)
    if options.algorithm not in ("gbdt", "scorecard", "cart"):
        raise unsupported("algorithm", f"`{options.algorithm}`")
    if not params["max_bins"]:
        raise unsupported("params.max_bins", "`cart` without `max_bins`")
    if options.algorithm == "cart":
        _check_tree(params | {"teacher": options.params.teacher})
    if options.holdout.folds:
        raise unsupported("validation.folds", "Cross-validation")
    for name, column in options.columns.items():
        if column.type == "items" or column.separator:
            raise unsupported(f"columns.{name}.type", "A column of `items`")


def _check_tree(params: dict[str, Any]) -> None:
    if params["pruning"] not in ("none", "cost_complexity"):
        raise unsupported("params.pruning", f"`pruning: {params['pruning']}`")
    for name, value in (("criterion", "entropy"), ("teacher", "gbdt")):
        if params[name] == value:
            raise unsupported(f"params.{name}", f"`{name}: {value}`")
