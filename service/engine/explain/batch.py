"""The numbers behind a batch's answers, which the kernels fill."""

from typing import NamedTuple

from service.engine.jit import Array


class BatchResult(NamedTuple):
    """Each array has a row for each row examined."""

    outputs: Array
    labels: Array  # positions in the classes
    scores: Array  # (rows, 1) a scorecard's points. For another model it is empty, as `bins` is
    bins: Array  # the node that the row reaches in each of a scorecard's tables
    decisions: Array  # positions in `DECISIONS`; `approve` without a policy
    decided_by: Array  # positions in `DECIDED_BY`
    truths: Array  # FALSE, UNKNOWN or TRUE for each of the policy's rules
    unfamiliar: Array  # a flag for each feature that raises a warning, and a last one for `all_missing`
    contributions: Array  # to the risk, the predicted class or the value; no columns unless asked for
    reasons: Array  # positions in `Reasons.codes`, padded with NO_REASON
    amounts: Array  # the reasons' contributions; NaN for a fallback or a rule. For a scorecard, points lost
    reason_keys: Array  # each reason with its place in the list, as `Reasons.template` takes it


class Decisions(NamedTuple):
    """The fields mean what they do in `BatchResult`."""

    decisions: Array
    decided_by: Array
    truths: Array
