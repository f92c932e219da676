"""How each case turned out. An outcome belongs to a model and a reference, whichever alias was asked."""

import json
from collections.abc import Collection, Iterator, Sequence

import polars as pl
import sqlalchemy as sa

from service.store.database import Database, Row, listed_rows, lock_log
from service.store.pages import PageSpec, page
from service.store.refs import LIVE, Alias
from service.store.tables import decisions, outcomes

_WRITTEN_PAGE = 4000  # Recording waits for one such page at most. SQLite takes 32,766 parameters.
_READ_PAGE = 50_000
_KINDS = ("text", "text", "text", "float8", "float8")
_UPSERT = """
    INSERT INTO outcomes (name, reference, outcome, observed_at, amount) {}
    ON CONFLICT (name, reference) DO UPDATE SET
        outcome = excluded.outcome,
        observed_at = excluded.observed_at,
        amount = CASE WHEN excluded.outcome IS NOT NULL THEN coalesce(excluded.amount, outcomes.amount) END
    WHERE outcomes.observed_at IS NULL
        OR excluded.observed_at >= outcomes.observed_at
        OR (excluded.outcome IS NULL AND excluded.observed_at IS NULL)
"""


def record(
    database: Database, name: str, reports: pl.DataFrame, key_ids: Collection[str] | None
) -> list[str]:
    """Store the reports on decided references, and return the other references.

    `reports` has the table's columns after `name`, and a reference once. With `key_ids`, only those keys'
    decisions count. Each page is committed apart, which is safe since the whole can be sent again.
    """
    unknown: list[str] = []
    # In the order of the indexes, a page touches few of their blocks.
    ordered = reports.sort("reference").select(pl.lit(name).alias("name"), pl.all())
    for part in ordered.iter_slices(_WRITTEN_PAGE):
        references, rows = part["reference"].to_list(), part.rows()
        with database.write() as connection:
            lock_log(connection)
            absent = set(connection.scalars(_undecided(connection, name, references, key_ids)))
            if known := [row for row in rows if row[1] not in absent]:
                source, values = listed_rows(connection, _KINDS, known)
                connection.exec_driver_sql(_UPSERT.format(source), values)
        database.yield_to_writers()
        unknown += filter(absent.__contains__, references)
    return unknown


def erase_undecided(connection: sa.Connection, name: str, references: list[str]) -> None:
    """Erase the outcomes of those references that have no decision left. The caller holds the log's lock."""
    gone = _undecided(connection, name, references, None)
    connection.execute(outcomes.delete().where(outcomes.c.name == name, outcomes.c.reference.in_(gone)))


def pages(database: Database, name: str) -> Iterator[Sequence[Row]]:
    """Yield at least one page of the model's `reference`, `outcome` and `amount`."""
    query, paging = sa.select(*outcomes.c["reference", "outcome", "amount"]), PageSpec(_READ_PAGE)
    while True:
        with database.read() as connection:
            rows = page(
                connection, query.filter_by(name=name), outcomes.c.reference, paging, descending=False
            )
        yield rows.items
        if rows.next is None:
            return
        paging = paging._replace(cursor=rows.next)


def _undecided(
    connection: sa.Connection, name: str, references: list[str], key_ids: Collection[str] | None
) -> sa.Select[str]:
    """Select the references that the model has not decided for these keys, or for any if they are None."""
    text = json.dumps(references)
    if connection.dialect.name == "sqlite":
        given = sa.func.json_each(text).table_valued("value")
    else:
        given = sa.func.json_array_elements_text(sa.cast(sa.literal(text), sa.JSON)).table_valued("value")
    counts: sa.ColumnElement[bool] = sa.func.count() > 0
    if key_ids is not None:
        # To ask a version by number under another's reference must give no right to the live loan's outcome.
        is_own, is_live = decisions.c.key_id.in_(key_ids), decisions.c.asked == str(Alias(name, LIVE))
        counts = (sa.func.count().filter(is_own) > 0) & (sa.func.count().filter(is_live, ~is_own) == 0)
    # `asked` starts with the name, and unlike `name` is in the references' index. An aggregate keeps both
    # planners to one look-up in that index for each reference.
    is_of_model = sa.func.substr(decisions.c.asked, 1, len(name) + 1).in_([f"{name}@", f"{name}:"])
    is_decided = sa.select(counts).where(decisions.c.reference == given.c.value, is_of_model)
    return sa.select(given.c.value).where(~is_decided.scalar_subquery())
