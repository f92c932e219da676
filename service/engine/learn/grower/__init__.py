"""The one tree grower. `ranks` sorts once; `loop` alternates `search` with `choice` and `division`."""
