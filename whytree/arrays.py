"""From scikit-learn's `X`, `y` and `sample_weight` to a table, with the errors that its users expect."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array  # type: ignore[import-untyped]
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from service.engine.data.categories import canonical_text, normalized_key
from service.engine.data.frames import MATRIX_NAME, named_columns, positional_names
from service.engine.data.items import is_sparse_matrix
from service.engine.data.notice import quoted
from service.engine.data.parsing import parse
from service.engine.data.target import Target
from service.engine.files.cells import is_null
from service.engine.jit import Array
from service.errors import Invalid

_LEAST_WEIGHT = 1e-15  # Training refuses a smaller weight, and AdaBoost makes such weights.


class InvalidValue(Invalid, ValueError):
    """scikit-learn and its users catch `ValueError`."""


@contextmanager
def value_errors() -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        raise InvalidValue(error.code, error.detail, **error.where) from None


class TrainingTable(NamedTuple):
    columns: dict[str, Any]
    inputs: Sequence[str]
    target: str
    weight: str | None
    is_sparse: bool  # Its one input then has the columns of `X` as items.


def training_table(estimator: Any, X: Any, y: Any, sample_weight: Any) -> TrainingTable:
    """Also set the estimator's `n_features_in_` and `feature_names_in_`."""
    X = _two_dimensional(estimator, X)
    if isinstance(X, np.ndarray) and y is not None:  # `validate_data` takes a twentieth of a small fit.
        estimator.n_features_in_ = X.shape[1]
        vars(estimator).pop("feature_names_in_", None)
    else:
        validate_data(estimator, X, y, skip_check_array=True)
    if (n_rows := X.shape[0]) == 1:
        raise ValueError("Training needs at least two rows, and `X` has 1 sample.")
    given = getattr(estimator, "feature_names_in_", None)
    is_sparse = is_sparse_matrix(X)
    inputs = [MATRIX_NAME] if is_sparse else positional_names(X.shape[1]) if given is None else given.tolist()
    columns = dict(zip(inputs, _columns(X), strict=True))
    if len(columns) < len(inputs):
        raise ValueError("Two columns of `X` have the same name. Rename one.")
    target, weight = _free_name(getattr(y, "name", None), "y", columns), None
    columns[target] = _vector(y, "y", n_rows)
    if sample_weight is not None:
        weight = _free_name(getattr(sample_weight, "name", None), "sample_weight", columns)
        columns[weight] = _weights(sample_weight, n_rows)
    return TrainingTable(columns, inputs, target, weight, is_sparse)


def table_to_predict(estimator: Any, X: Any, inputs: Sequence[str], was_sparse: bool) -> Any:
    X = _two_dimensional(estimator, X)
    validate_data(estimator, X, reset=False, skip_check_array=True)
    if was_sparse:
        return {MATRIX_NAME: X if is_sparse_matrix(X) else csr_array(check_array(X, ensure_all_finite=False))}
    if is_sparse_matrix(X):  # The model was fitted on dense columns, so this is small enough.
        X = X.toarray()
    names = positional_names(len(inputs)) if isinstance(X, np.ndarray) else list(X.columns)
    return X if names == inputs else dict(zip(inputs, _columns(X), strict=True))


def classes_of(y: Array) -> Array:
    if y.dtype.kind == "f" and (y % 1).any():
        raise ValueError("Unknown label type: continuous. `y` has fractions, so use `TreeRegressor`.")
    try:
        return np.array(sorted(set(y.tolist())), object) if y.dtype == object else np.unique(y)
    except TypeError:
        raise ValueError("Unknown label type: `y` mixes text with other values.") from None


def differ_by_case(classes: Array) -> bool:
    """Whether training would merge two of the labels, unless told that their case matters."""
    texts = [label for label in classes.tolist() if isinstance(label, str)]
    return len({normalized_key(canonical_text(text) or "", False) for text in texts}) < len(texts)


def costs_by_label(costs: Any, classes: Array) -> Any:
    """Name a matrix's rows and columns, since a model puts "9" before "10" and `classes_` does not."""
    labels = classes.tolist()
    if (
        not isinstance(costs, list | tuple | np.ndarray)
        or np.array(costs, object).shape != (len(labels),) * 2
    ):
        return costs
    rows = np.asarray(costs).tolist()
    return {label: dict(zip(labels, row, strict=True)) for label, row in zip(labels, rows, strict=True)}


def class_positions(target: Target, classes: Array) -> Array:
    """Return the position in `classes` of each of the model's. A class with no weight is not the model's."""
    positions: dict[float, int] = {}
    for position, label in enumerate(classes.tolist()):
        if np.isnan(code := parse(label, target.column)):
            raise ValueError(f"The label {quoted(label)} reads as missing. Rename it, or drop its rows.")
        if code >= 0 and positions.setdefault(code, position) != position:
            raise ValueError(
                f"The labels {quoted(classes.item(positions[code]))} and {quoted(label)} read alike."
            )
    return np.array([positions[code] for code in sorted(positions)])


def _two_dimensional(estimator: Any, X: Any) -> Any:
    is_frame = isinstance(X, pl.DataFrame) or (hasattr(X, "iloc") and X.ndim == 2)
    is_plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "fiub"
    if (is_frame or is_plain) and all(X.shape):
        return X
    if isinstance(X, np.ma.MaskedArray):
        X = np.array(X.tolist(), object)
    elif isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":  # NumPy would make a NaN text.
        X = np.array(X, object)
    return check_array(
        X, accept_sparse="csr", dtype=None, ensure_all_finite=False, estimator=estimator, input_name="X"
    )


def _columns(X: Any) -> list[Any]:
    return [cells for _, cells in named_columns(X)]


def _free_name(given: Any, default: str, taken: dict[str, Any]) -> str:
    name = given if isinstance(given, str) and given else default
    while name in taken:
        name += "_"
    return name


def _vector(values: Any, name: str, n_rows: int) -> Array:
    vector = np.asarray(values)
    if vector.ndim != 1 or vector.dtype.kind == "c":
        vector = column_or_1d(vector, warn=True)
    if len(vector) != n_rows:
        raise ValueError(f"`X` has {n_rows:,} rows, and `{name}` has {len(vector):,}.")
    is_float = vector.dtype.kind == "f"
    if not np.isfinite(vector).all() if is_float else vector.dtype == object and any(map(is_null, vector)):
        raise ValueError(f"Input {name} contains NaN, a null or infinity. Drop those rows.")
    return vector


def _weights(sample_weight: Any, n_rows: int) -> Array:
    weights = np.asarray(sample_weight, float)
    if weights.shape not in ((), (n_rows,)):
        raise ValueError(f"`sample_weight` has the shape {weights.shape}, and needs ({n_rows},).")
    if not weights.any():
        raise ValueError("`sample_weight` is zero in every row.")
    return np.broadcast_to(np.where(weights > 0, np.maximum(weights, _LEAST_WEIGHT), weights), n_rows).copy()
