"""Why a model answered as it did: paths, contributions, reasons, warnings, policy and counterfactuals."""
