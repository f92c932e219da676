"""Score a folder into a new one. Each worker writes the answers for its own rows."""

from collections.abc import Container
from typing import Any, NamedTuple

import polars as pl

from service.engine.cluster.connection import on_workers
from service.engine.cluster.steps import Pass, in_steps
from service.engine.data.partitions import Partition, Workers
from service.engine.folders.folder import Folder
from service.engine.folders.output import Output
from service.engine.model import Model
from service.engine.report.score import ScoreOptions, check_scoring, score
from service.interactive import Progress, unwatched

PART_CELLS = 2**22  # of answers, which are held in memory until their file is written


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
    check_scoring(model, options, folder.names)
    read = {*options.keep, *(column.field for column in model.fields)}
    names = [name for name in folder.names if name in read] or folder.names[:1]
    columns = next(score(model, folder.read(names, 0, 1), options)).columns
    part_rows = max(PART_CELLS // len(columns), 1)
    errors: dict[int, int] = {}  # by the first row of each part that is written

    def work(workers: Workers) -> None:
        arguments = model, names, options, output, part_rows, set(errors)
        for first, count in in_steps(workers, lambda done: progress(done, "scoring"), _parts, *arguments):
            errors[first] = count

    output.start()
    on_workers(folder, cluster, work)
    return FolderScores(folder.height, sum(errors.values()), columns)


def _parts(
    partition: Partition,
    model: Model,
    names: list[str],
    options: ScoreOptions,
    output: Output,
    part_rows: int,
    written: Container[int],
) -> Pass[tuple[int, int]]:
    """Write the parts that start in this partition. They are the same on any workers, so a retry resumes."""
    table = partition.table
    for first in range(partition.start + -partition.start % part_rows, partition.stop, part_rows):
        stop, answers = min(first + part_rows, table.height), []
        if first in written:
            yield stop - first, None
            continue
        for batch in table.batches(names, first, stop):
            for own in score(model, batch, options):
                answers.append(own)
                yield own.height, None
        output.write(first, part := pl.concat(answers))
        yield 0, (first, part.get_column("error").count())
