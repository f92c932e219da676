"""The faults of an update that show without its rows, so that the API can refuse it at once."""

from collections.abc import Sequence

from service.engine.data.frames import require_columns
from service.engine.model import Model
from service.engine.options import Options, Share, parse
from service.errors import Invalid


class UpdateOptions(Options):
    keep: Share | None = None


def check_update(model: Model, names: Sequence[str], keep: float | None = None) -> None:
    """`names` are the columns of the new table."""
    parse(UpdateOptions, {"keep": keep})
    if model.training.algorithm == "random_forest":
        detail = (
            "A `random_forest` cannot be updated, since each of its trees rests on a sample of all the rows. "
            "Train again `based_on` this version, on the old and the new rows together."
        )
        raise Invalid("not_updatable", detail)
    if name := next((column.name for column in model.inputs if column.type == "items"), None):
        detail = (
            f"This model cannot be updated, since it keeps nothing of the items of `{name}` that it does not "
            "test. Train again `based_on` this version, on the old and the new rows together."
        )
        raise Invalid("not_updatable", detail)
    inputs = [column.name for column in model.inputs]
    require_columns([(None, name) for name in (model.target.name, *inputs)], names, inputs)
