"""Score a folder into a new one. Each worker writes the answers for its own rows."""

import time
from collections.abc import Container, Iterator
from typing import Any, NamedTuple, TypeAlias

import polars as pl

from service.engine.cluster.connection import on_workers
from service.engine.data.partitions import Partition, Workers
from service.engine.folders.folder import Folder
from service.engine.folders.output import Output, in_dataset
from service.engine.model import Model
from service.engine.report.score import ScoreOptions, check_scoring, score
from service.interactive import Progress, unwatched

PART_CELLS = 2**22  # of answers, which are held in memory until their file is written

_STEP_SECONDS = 1.0  # between reports of progress, and chances to cancel

_Step: TypeAlias = tuple[int, dict[int, int]]  # the rows done, and the errors of any part that was written


class FolderScores(NamedTuple):
    rows: int
    errors: int
    columns: list[str]


def score_folder(
    model: Model,
    folder: Folder,
    options: ScoreOptions,
    output: Output,
    cluster: Any = None,
    progress: Progress = unwatched,
) -> FolderScores:
    """Write every row's answer, in order. The caller then publishes the output, or discards it."""
    if folder.contains(output.location):
        raise in_dataset()
    check_scoring(model, options, folder.names)
    read = {*options.keep, *(column.field for column in model.fields)}
    names = [name for name in folder.names if name in read] or folder.names[:1]
    columns = next(score(model, folder.read(names, 0, 1), options)).columns
    part_rows = max(PART_CELLS // len(columns), 1)
    errors: dict[int, int] = {}  # by the first row of each part that is written

    def work(workers: Workers) -> None:
        workers.run(_begin, model, names, options, output, part_rows, set(errors))
        done = 0
        while steps := [step for own in workers.run(_advance) for step in own]:
            for rows, written in steps:
                done += rows
                errors.update(written)
            progress(done / folder.height, "scoring")

    progress(0, "scoring")
    output.start()
    on_workers(folder, cluster, work)
    return FolderScores(folder.height, sum(errors.values()), columns)


def _begin(partition: Partition, *arguments: Any) -> None:
    partition.state["steps"] = _parts(partition, *arguments)


def _advance(partition: Partition) -> list[_Step]:
    steps, end = [], time.monotonic() + _STEP_SECONDS
    while time.monotonic() < end and (step := next(partition.state["steps"], None)):
        steps.append(step)
    return steps


def _parts(
    partition: Partition,
    model: Model,
    names: list[str],
    options: ScoreOptions,
    output: Output,
    part_rows: int,
    written: Container[int],
) -> Iterator[_Step]:
    """Write the parts that start in this partition. They are the same on any workers, so a retry resumes."""
    table = partition.table
    for first in range(partition.start + -partition.start % part_rows, partition.stop, part_rows):
        stop, answers = min(first + part_rows, table.height), []
        if first in written:
            yield stop - first, {}
            continue
        for batch in table.batches(names, first, stop):
            for own in score(model, batch, options):
                answers.append(own)
                yield own.height, {}
        output.write(first, part := pl.concat(answers))
        yield 0, {first: part.get_column("error").count()}
