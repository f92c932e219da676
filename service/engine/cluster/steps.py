"""A long pass over the workers' rows, in short steps, so that its progress shows and it can be cancelled."""

import time
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, TypeVar

from service.engine.data.partitions import Partition, Workers

Result = TypeVar("Result")
Pass: TypeAlias = Iterator[tuple[int, Result | None]]  # how many more rows are done, and any result

_STEP_SECONDS = 1.0


def in_steps(
    workers: Workers, report: Callable[[float], None], function: Callable[..., Pass[Result]], *arguments: Any
) -> Iterator[Result]:
    """Run the generator `function(partition, *arguments)` on each worker, and yield results as they come."""
    workers.run(_begin, function, arguments)
    done = 0
    report(0)
    while steps := [step for own in workers.run(_advance) for step in own]:
        done += sum(rows for rows, _ in steps)
        yield from (result for _, result in steps if result is not None)
        report(done / workers.table.height)


def _begin(partition: Partition, function: Callable[..., Pass[Any]], arguments: tuple[Any, ...]) -> None:
    partition.state["pass"] = function(partition, *arguments)


def _advance(partition: Partition) -> list[tuple[int, Any]]:
    steps, end = [], time.monotonic() + _STEP_SECONDS
    for step in partition.state["pass"]:
        steps.append(step)
        if time.monotonic() > end:
            break
    return steps
