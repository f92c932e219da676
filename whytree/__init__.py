"""Decision trees that give the reasons behind every answer.

Each name is imported on first use, so a program that only calls a server loads none of the engine.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

# Importing `service` picks the fast build of polars, which must happen before polars is loaded.
from service import VERSION

__version__ = VERSION

if TYPE_CHECKING:
    from service.client import Busy as Busy
    from service.client import Client as Client
    from service.client import Conflict as Conflict
    from service.client import Forbidden as Forbidden
    from service.client import Invalid as Invalid
    from service.client import NoAnswer as NoAnswer
    from service.client import NotFound as NotFound
    from service.client import Running as Running
    from service.client import StillRunning as StillRunning
    from service.client import TooLarge as TooLarge
    from service.client import Unauthorized as Unauthorized
    from service.client import Unavailable as Unavailable
    from service.client import WhytreeError as WhytreeError
    from service.demo import synthetic_loans as synthetic_loans
    from service.engine.model import Model as Model
    from service.engine.report.spreadsheet import to_xlsx as to_xlsx
    from service.interactive import ModelWarning as ModelWarning
    from whytree.estimators import TreeClassifier as TreeClassifier
    from whytree.estimators import TreeRegressor as TreeRegressor
    from whytree.functions import mine_rules as mine_rules
    from whytree.functions import read_table as read_table
    from whytree.functions import screen as screen
    from whytree.functions import train as train
else:
    _MODULES = {
        "service.client": "Client NoAnswer Running StillRunning",
        "service.errors": "WhytreeError Busy Conflict Forbidden Invalid NotFound TooLarge "
        "Unauthorized Unavailable",
        "service.engine.model": "Model",
        "service.engine.report.spreadsheet": "to_xlsx",
        "service.interactive": "ModelWarning",
        "whytree.functions": "mine_rules read_table screen train",
        "service.demo": "synthetic_loans",
        "whytree.estimators": "TreeClassifier TreeRegressor",
    }
    _HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

    # `from whytree import *` must work without scikit-learn.
    __all__ = [name for name, home in _HOMES.items() if home != "whytree.estimators" or find_spec("sklearn")]

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        found = globals()[name] = getattr(import_module(_HOMES[name]), name)
        return found

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
