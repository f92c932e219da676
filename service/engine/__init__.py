"""Trees and nothing else: no server, no database, no settings."""

from importlib import import_module
from typing import TYPE_CHECKING

from service.engine.model import Model

__all__ = [
    "Model",
    "fit",
    "fit_folder",
    "mine_rules",
    "screen",
    "train",
    "train_folder",
    "update",
    "validation_report",
    "warm_up",
]

_HOMES = {
    "fit_folder": "cluster.training",
    "mine_rules": "learn.exploring.mining",
    "screen": "learn.exploring.screening",
    "train_folder": "cluster.training",
    "update": "learn.updating.update",
    "validation_report": "validation",
}

if TYPE_CHECKING:
    from service.engine.cluster.training import fit_folder, train_folder
    from service.engine.learn.exploring.mining import mine_rules
    from service.engine.learn.exploring.screening import screen
    from service.engine.learn.training import fit, train, warm_up
    from service.engine.learn.updating.update import update
    from service.engine.validation import validation_report
else:

    def __getattr__(name: str) -> object:
        """Import the learner on first use, so that a process that only serves never loads it."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"service.engine.{_HOMES.get(name, 'learn.training')}"), name)
