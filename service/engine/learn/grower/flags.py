"""With two classes that each have one weight, an entry carries its row's class as a flag.

Summing entries is then counting bits in order, where it would be a look-up of each row far away in memory.
"""

from service.engine.compiled import Array, inlined, subroutine
from service.engine.learn.grower.keys import FLAG, INDEX_BITS
from service.engine.learn.grower.state import Record


@subroutine
def flag_classes(rules: Record, ids: Array, stats: Array, positions: Array) -> bool:
    """Put the flags beside the rows' first positions, if they would tell all."""
    weight_of_0 = weight_of_1 = 0.0
    for i in range(len(ids)):
        weight, target = stats[i].weight, stats[i].target
        if not weight_of_0 * weight_of_1:
            weight_of_0 = weight_of_0 or weight * (target == 0)
            weight_of_1 = weight_of_1 or weight * (target == 1)
        if weight != weight_of_0 * (target == 0) + weight_of_1 * (target == 1):
            return False
    rules.weight_of_0, rules.weight_of_1 = weight_of_0, weight_of_1
    for i in range(len(ids)):
        positions[ids[i]] |= FLAG * (stats[i].target == 1)
    return True


@inlined
def class_weights(rules: Record, entries: Array) -> tuple[float, float]:
    flags = 0
    for i in range(len(entries)):
        flags += entries[i] & FLAG
    n_ones = flags >> INDEX_BITS
    return (len(entries) - n_ones) * rules.weight_of_0, n_ones * rules.weight_of_1
