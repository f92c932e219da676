"""Trees and nothing else: no server, no database, no settings."""

from service.engine.learn.training import fit, train, warm_up
from service.engine.model import Model

__all__ = ["Model", "fit", "train", "warm_up"]
