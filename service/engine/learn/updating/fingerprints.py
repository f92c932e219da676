"""Recognise rows that a model has learned, in its training or in any update since."""

from typing import Any

import numpy as np

from service.engine.data.sample import Sample
from service.engine.model import Model
from service.engine.model.card import Fingerprint
from service.engine.report.assess import count_found, fingerprint, sorted_hashes, training_split
from service.errors import Invalid

_MOST_PROBES, _FEWEST_PROBES = 4_096, 8  # of all the earlier fingerprints together, and of each
_FEWEST_MATCHES = 3


def known_fingerprints(model: Model) -> list[Fingerprint]:
    """Return the fingerprints that an update inherits. They are thinned, so that the file stops growing."""
    if model.evaluation is None:
        return []
    first, *later = [*model.evaluation.earlier, model.evaluation.fingerprint]
    later = later[-(_MOST_PROBES // _FEWEST_PROBES) :]
    most = _MOST_PROBES // max(len(later), 1)
    return [first, *(_thinned(own, most) for own in later)]


def _thinned(own: Fingerprint, most: int) -> Fingerprint:
    """Keep the lowest hashes, which are a random sample of the rows."""
    return (
        own if len(own.probes) <= most else Fingerprint(digest=own.digest, probes=sorted(own.probes)[:most])
    )


def refuse_learned(model: Model, frame: Any, sample: Sample, train: Sample) -> None:
    """`sample` has the frame's labelled rows, and `train` those of them that would be learned."""
    known, hashes = known_fingerprints(model), sorted_hashes(sample)
    digests = {fingerprint(own).digest for own in (sample, train)}
    if model.options.holdout.column is not None and training_split(model, frame):
        digests.add(known[-1].digest)
    # A learned row has a twin here by chance about as often as a new row has.
    is_twin = hashes[1:] == hashes[:-1]
    chance = np.mean(np.append(is_twin, False) | np.append(False, is_twin))
    for age, own in enumerate(reversed(known)):
        matches = count_found(own.probes, hashes)
        expected = chance * len(own.probes)
        is_all = len(own.probes) > _FEWEST_PROBES and matches == len(own.probes) and chance < 0.7
        if own.digest in digests or is_all or matches >= _FEWEST_MATCHES + expected + 5 * np.sqrt(expected):
            when = "when it was trained" if age == len(known) - 1 else "in an earlier update"
            detail = (
                f"This table has rows that the model already learned {when}, and they would count twice. "
                "Give only the rows that are new, or train again `based_on` this version with all the rows."
            )
            raise Invalid("already_learned", detail, field="dataset")
