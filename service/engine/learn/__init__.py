"""Growth, pruning, tuning and ensembles. Nothing that predicts imports this."""
