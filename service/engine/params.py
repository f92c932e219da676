"""The parameters that each algorithm takes, their defaults, and their checks.

They are kept apart from the learner, so that the API can refuse a bad request without importing it.
"""

from typing import Any, NamedTuple

from service.engine.options import TrainOptions
from service.errors import Invalid

TUNED_LEAVES = 64
TUNED_BOOSTING = ("max_depth", "l2_regularization")


class _Accepted(NamedTuple):
    defaults: dict[str, Any]
    missing: tuple[str, ...] = ("learned",)
    criteria: tuple[str, ...] = ("gini", "entropy", "squared_error")
    is_binary: bool = True  # whether every split has two children


_ANY = {"max_depth": None, "min_samples_leaf": 1, "class_weight": None, "costs": None, "random_state": 0}
_BINARY = _ANY | {
    "criterion": None,
    "min_samples_split": 2,
    "min_impurity_decrease": 0.0,
    "max_leaf_nodes": None,
    "max_features": None,
    "max_bins": None,
    "missing": "learned",
}
_PRUNED = {"pruning": "none", "ccp_alpha": None, "confidence": 0.25, "shrinkage": 0.0}
_MULTIWAY = _ANY | _PRUNED | {"criterion": "entropy"}

_ACCEPTED = {
    "cart": _Accepted(
        _BINARY | _PRUNED | {"pruning": "cost_complexity", "teacher": None}, missing=("learned", "surrogate")
    ),
    "c4.5": _Accepted(
        _MULTIWAY | {"min_samples_leaf": 2, "missing": "fractional", "pruning": "error_based"},
        missing=("fractional",),
        criteria=("entropy",),
        is_binary=False,
    ),
    "id3": _Accepted(
        {name: value for name, value in _MULTIWAY.items() if name != "min_samples_leaf"}
        | {"min_samples_split": 2, "min_impurity_decrease": 0.0, "max_bins": 5},
        criteria=("entropy",),
        is_binary=False,
    ),
    "random_forest": _Accepted(
        _BINARY | {"n_estimators": 100, "max_features": "sqrt", "min_samples_leaf": None}
    ),
    "gbdt": _Accepted(
        {name: value for name, value in _BINARY.items() if name != "criterion"}
        | {
            "n_estimators": None,
            "learning_rate": 0.1,
            "max_depth": 6,
            "min_samples_leaf": 20,
            "max_bins": 255,
            "subsample": 1.0,
            "l2_regularization": 3.0,
            "early_stopping": True,
        },
    ),
    "scorecard": _Accepted(
        {name: value for name, value in _ANY.items() if name != "max_depth"}
        | {"min_samples_leaf": None, "max_bins": 10, "base_score": 600, "base_odds": 50.0, "pdo": 20.0},
        criteria=(),
    ),
}

# On few rows boosting overfits soon, and does better to go on for longer with trees that differ more.
_FEW_ROWS, _FOR_FEW_ROWS = 20_000, {"subsample": 0.7, "max_features": 0.3, "min_samples_leaf": 10}
_OWN_PARAMETER = {"cost_complexity": "ccp_alpha", "error_based": "confidence"}
_USUAL = (None, 0, "gini", "squared_error")
_COUNTS_ERRORS = ("error_based", "pessimistic", "mdl")
_MAY_BE_NULL = ("max_depth", "max_leaf_nodes", "max_features")  # where null means no limit


def check_params(options: TrainOptions) -> dict[str, Any]:
    """The parameters with their defaults, refusing whatever is wrong for any data."""
    accepted = _ACCEPTED[options.algorithm]
    given = _given(options)
    for name in given.keys() - accepted.defaults.keys():
        if given.pop(name) is not None:
            raise _refusal(
                name, f"is not used by `{options.algorithm}`, which takes {_listed(accepted.defaults)}"
            )
    if "ccp_alpha" in given:
        given.setdefault("pruning", "cost_complexity")
    if "confidence" in given:
        given.setdefault("pruning", "error_based")
    params = accepted.defaults | given
    for pruning, name in _OWN_PARAMETER.items():
        if params.get("pruning") != pruning:
            if given.get(name):  # An alpha of 0 asks for no pruning, and so agrees with any other.
                raise _refusal(name, f"is only used with `pruning: {pruning}`")
            params.pop(name, None)
    for name, allowed in (("missing", accepted.missing), ("criterion", accepted.criteria)):
        if name in given and given[name] not in allowed:
            raise _refusal(name, f"of `{options.algorithm}` can only be {_listed(allowed)}")
    if params.get("missing") == "surrogate" and params["max_bins"]:
        raise _refusal("max_bins", "cannot be used with `missing: surrogate`, which needs exact values")
    _check_monotone(options, accepted, params)
    if accepted.is_binary and params.get("ccp_alpha", 0) is None:
        params |= {"min_samples_leaf": None, "shrinkage": None, "max_leaf_nodes": TUNED_LEAVES} | given
        params["max_leaf_nodes"] = params["max_leaf_nodes"] or TUNED_LEAVES
        params["teacher"] = _teacher(given)
    elif params.pop("teacher", None) == "gbdt":
        raise _refusal("teacher", "is for the self-tuned tree. Leave out `ccp_alpha` and `pruning`")
    return params


def is_self_tuned(options: TrainOptions) -> bool:
    """Whether training settles the model's size, because the parameters leave that open."""
    params = check_params(options)
    if options.algorithm == "random_forest":
        return params["min_samples_leaf"] is None
    return options.algorithm == "scorecard" or "teacher" in params or bool(params.get("early_stopping"))


def _teacher(given: dict[str, Any]) -> str:
    """A teacher's predictions have no impurity of labels, so a parameter of that asks for the labels."""
    of_labels = [name for name in ("criterion", "min_impurity_decrease") if given.get(name) not in _USUAL]
    if of_labels and given.get("teacher") == "gbdt":
        raise _refusal(of_labels[0], "needs `teacher: none`")
    return str(given.get("teacher", "none" if of_labels else "gbdt"))


def _given(options: TrainOptions) -> dict[str, Any]:
    given = options.params.given
    return {name: value for name, value in given.items() if value is not None or name in _MAY_BE_NULL}


def resolve_params(options: TrainOptions, is_classes: bool, n_rows: int) -> dict[str, Any]:
    """The parameters to train with, once the kind of target and the number of rows are known."""
    params = check_params(options)
    if is_classes and params.get("criterion") == "squared_error":
        raise _refusal("criterion", "`squared_error` needs a number to predict, and the target has classes")
    if not is_classes:
        _check_regression(options, params)
        del params["class_weight"], params["costs"]
    if params.get("early_stopping") and n_rows < _FEW_ROWS:
        params |= {name: value for name, value in _FOR_FEW_ROWS.items() if name not in _given(options)}
    if params.get("early_stopping"):  # Training chooses these. They go unnamed, since a null lifts a limit.
        params = {
            name: params[name] for name in params if name not in TUNED_BOOSTING or name in _given(options)
        }
    if params.get("criterion", "") is None:
        params["criterion"] = "gini" if is_classes else "squared_error"
    return params


def _check_regression(options: TrainOptions, params: dict[str, Any]) -> None:
    why = f"needs classes, and `{options.target}` is a number to predict"
    if "squared_error" not in _ACCEPTED[options.algorithm].criteria:
        detail = f"`{options.algorithm}` {why}. Use `cart`, or set `task` to `classification`."
        raise Invalid("invalid_option", detail, field="algorithm")
    if params.get("criterion") not in (None, "squared_error"):
        raise _refusal("criterion", f"`{params['criterion']}` {why}")
    if params.get("pruning") in _COUNTS_ERRORS:
        raise _refusal("pruning", f"`{params['pruning']}` {why}")
    for name in ("class_weight", "costs"):
        if params[name] is not None:
            raise _refusal(name, why)


def _check_monotone(options: TrainOptions, accepted: _Accepted, params: dict[str, Any]) -> None:
    for name, column in options.columns.items():
        if column.monotone and (not accepted.is_binary or params.get("missing") == "surrogate"):
            detail = (
                f"`monotone` on `{name}` cannot be guaranteed by `c4.5` or `id3`, nor with `surrogate` "
                "missing values. Use `cart`, `random_forest` or `gbdt` with `missing: learned`."
            )
            raise Invalid("invalid_option", detail, field=f"columns.{name}.monotone")


def _refusal(name: str, why: str) -> Invalid:
    return Invalid("invalid_option", f"`params.{name}` {why}.", field=f"params.{name}")


def _listed(names: Any) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))
