"""Trees and nothing else: no server, no database, no settings."""

from typing import TYPE_CHECKING

from service.engine.model import Model

__all__ = ["Model", "fit", "train", "update", "warm_up"]

if TYPE_CHECKING:
    from service.engine.learn.training import fit, train, warm_up
    from service.engine.learn.updating.update import update
else:

    def __getattr__(name: str) -> object:
        """Import the learner on first use, so that a process that only serves never loads it."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from service.engine.learn import training
        from service.engine.learn.updating import update

        return getattr(update if name == "update" else training, name)
