"""Why a model answered as it did: paths, SHAP values, reasons, warnings, policy and counterfactuals."""
