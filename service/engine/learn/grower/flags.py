"""With two classes and no weights but theirs, an entry carries its row's class as a flag.

Summing entries is then counting bits in order, where it would be a look-up of each row far away in memory.
"""

from service.engine.jit import Array, inlined
from service.engine.learn.grower.keys import FLAG, INDEX_BITS
from service.engine.learn.grower.state import Record


@inlined
def class_weights(recipe: Record, entries: Array) -> tuple[float, float]:
    flags = 0
    for i in range(len(entries)):
        flags += entries[i] & FLAG
    n_ones = flags >> INDEX_BITS
    return (len(entries) - n_ones) * recipe.weight_of_0, n_ones * recipe.weight_of_1
