"""The one tree grower. `ranking` sorts once; `loop` alternates `search` with `division`."""
