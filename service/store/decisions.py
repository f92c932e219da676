"""The log of predictions that callers asked to have recorded."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import exc

from service.errors import NotFound
from service.store import blobs, extracts, outcomes
from service.store.database import LONG_SECONDS, Database, Row, listed_rows, lock_log, upsert
from service.store.ids import first_id_at
from service.store.pages import PageSpec, Query, Rows, narrowed, page
from service.store.refs import Alias, Ref, Version
from service.store.tables import decisions, erased_counts, versions

_LOOKUP_SIZE = 1000  # Well under both databases' limits on parameters.
_INPUTS_PAGE = 5000
_ERASED_PAGE = 2000
_VERDICTS_PAGE = 20_000
_EXPLANATION = ',"explanation":{'  # It cannot occur inside a JSON string, where quotes are escaped.
_WHOLE = decisions.select()
_DECISIONS = ("approve", "review", "decline", None)  # All that the column can hold.


class Slot(NamedTuple):
    """A decision's unique key: the caller's reference, and the model as the request named it."""

    reference: str
    asked: str


class Decision(NamedTuple):
    id: str
    reference: str
    asked: str
    name: str
    number: int
    decision: str | None
    key_id: str
    inputs: str
    answer: str

    @property
    def slot(self) -> Slot:
        return Slot(self.reference, self.asked)


_INSERT = f"INSERT INTO decisions ({', '.join(Decision._fields)}) {{}} ON CONFLICT DO NOTHING"
_KINDS = ["integer" if name == "number" else "text" for name in Decision._fields]


class Search(NamedTuple):
    model: Ref | str | None = None  # A bare name matches all its versions and aliases.
    reference: str | None = None
    decision: str | None = None
    since: float | None = None
    until: float | None = None


def record(database: Database, new: Sequence[Decision]) -> dict[Slot, Decision]:
    """Commit those whose slots are free, and return what each slot then holds."""
    held: dict[Slot, Decision] = {}
    waiting = {decision.slot: decision for decision in reversed(new)}  # The first for a slot gets it.
    try:
        with database.write() as connection:
            # The loop repeats only if a slot's holder is erased between the two statements.
            while _insert(connection, waiting) < len(waiting):
                held |= find(connection, list(waiting))
                waiting = {slot: decision for slot, decision in waiting.items() if slot not in held}
    except exc.IntegrityError:
        raise NotFound("version_not_found", "The model's version has just been deleted.") from None
    return held | waiting


def find(connection: sa.Connection, slots: Sequence[Slot]) -> dict[Slot, Decision]:
    found: list[Decision] = []
    for start in range(0, len(slots), _LOOKUP_SIZE):
        references, asked = zip(*slots[start : start + _LOOKUP_SIZE], strict=True)
        query = decisions.select().where(
            decisions.c.reference.in_(references), decisions.c.asked.in_(set(asked))
        )
        found += map(Decision._make, connection.execute(query))
    return {decision.slot: decision for decision in found}


def get(connection: sa.Connection, id: str) -> Row:
    if row := connection.execute(decisions.select().filter_by(id=id)).first():
        return row
    raise not_found()


def not_found() -> NotFound:
    return NotFound("decision_not_found", "No decision that this key may read has that id.")


def newest(connection: sa.Connection, search: Search, paging: PageSpec) -> Rows:
    return _page(connection, _WHOLE, search, paging)


def count(database: Database, search: Search) -> int:
    with database.read(LONG_SECONDS) as connection:
        query = sa.select(sa.func.count()).select_from(_matching(search, ["id"]))
        return connection.execute(query).scalar_one()


def counts_before(database: Database, version: Version, moment: float | None) -> Counter[str]:
    """Count the version's decisions before that moment by key id, with those that were erased in bulk."""
    erased = sa.select(erased_counts.c.key_id, erased_counts.c.total).filter_by(**version._asdict())
    kept = _matching(Search(version, until=moment or 0), ["key_id"])
    query = erased.union_all(sa.select(kept.c.key_id, sa.func.count()).group_by(kept.c.key_id))
    counts: Counter[str] = Counter()
    with database.read(LONG_SECONDS) as connection:
        for key_id, total in connection.execute(query):
            counts[key_id] += total
    return counts


def inputs(database: Database, search: Search) -> Iterator[Sequence[Row]]:
    """Yield pages of the matching decisions' `key_id` and `inputs`."""
    query = sa.select(decisions.c.id, decisions.c.key_id, decisions.c.inputs)
    return pages(database, search, _INPUTS_PAGE, query)


def verdicts(database: Database, search: Search, with_inputs: bool) -> Iterator[Sequence[Row]]:
    """Yield pages of `id`, `reference`, `number`, the answer up to its explanation, and any `inputs`.

    The newest page comes first, and its rows ascend.
    The explanation is nine tenths of an answer, and is cut off in the database. `close_object` makes the
    rest valid JSON.
    """
    answer = decisions.c.answer
    if database.is_sqlite:
        head = sa.func.substr(answer, 1, sa.func.instr(answer + _EXPLANATION, _EXPLANATION) - 1)
    else:
        head = sa.func.split_part(answer, _EXPLANATION, 1)
    query = sa.select(
        *decisions.c["id", "reference", "number"], head, decisions.c.inputs if with_inputs else sa.null()
    )
    paging = PageSpec(_VERDICTS_PAGE)
    while True:
        with database.read() as connection:
            stored = connection.execute(_in_stored_order(database, query, search, paging)).all()
        rows = sorted(stored, key=itemgetter(0))
        yield rows
        if len(rows) <= paging.limit:
            return
        paging = paging._replace(cursor=rows[0].id)


def _in_stored_order(database: Database, query: Query, search: Search, paging: PageSpec) -> Query:
    """Have SQLite read a page as it lies in the file. A cold disk is then several times as fast."""
    if not database.is_sqlite:
        return _of_page(query, search, paging)
    rowid = sa.literal_column("rowid", sa.Integer)
    return query.where(
        rowid.in_(_of_page(sa.select(rowid).select_from(decisions), search, paging).correlate(None))
    )


def close_object(head: str) -> str:
    """Make an object of the start of an answer. One with no explanation is whole, and ends with its id."""
    return head if head.endswith('"}') else head + "}"


def pages(database: Database, search: Search, size: int, query: Query = _WHOLE) -> Iterator[Sequence[Row]]:
    """Yield at least one page, newest first, with no transaction open in between."""
    paging = PageSpec(size)
    while True:
        with database.read() as connection:
            rows = _page(connection, query, search, paging)
        yield rows.items
        if rows.next is None:
            return
        paging = paging._replace(cursor=rows.next)


def cards(connection: sa.Connection, search: Search) -> Sequence[dict[str, Any]]:
    """Return the card of every version that made one of these decisions."""
    makers = _matching(search, ["name", "number"]).select().distinct()
    made = sa.tuple_(*versions.primary_key).in_(makers)
    return connection.scalars(sa.select(versions.c.card).where(made).order_by(*versions.primary_key)).all()


def recorded_names(cards: Iterable[dict[str, Any]]) -> list[str]:
    """Return the fields that the versions with these cards record."""
    names: list[str] = []
    for card in cards:
        names += [column["name"] for column in card["inputs"]] + (card.get("policy") or {}).get("keep", [])
    return list(dict.fromkeys(names))


def erase(database: Database, id: str) -> None:
    with blobs.erasing(database) as connection:
        if not _delete(connection, [id]):
            raise not_found()


def erase_matching(database: Database, search: Search) -> Iterator[int]:
    """Yield the number erased from each page. Recording goes on between pages. Sweep and scrub afterwards."""
    for rows in pages(database, search, _ERASED_PAGE, sa.select(decisions.c.id)):
        if rows:
            with database.write() as connection:
                erased = _delete(connection, [row.id for row in rows])
                _count_erased(connection, erased)
            yield len(erased)


def _delete(connection: sa.Connection, ids: list[str]) -> Sequence[Row]:
    """Delete the decisions, their outcomes, and all that was made from them."""
    lock_log(connection)
    kept = decisions.c["id", "reference", "asked", "name", "number", "key_id"]
    deleted = connection.execute(decisions.delete().where(decisions.c.id.in_(ids)).returning(*kept)).all()
    references, by_asked = defaultdict(list), defaultdict(list)
    for id, reference, asked, name, *_ in sorted(map(tuple, deleted)):
        references[name].append(reference)
        by_asked[asked].append(id)
    for name in references:
        outcomes.erase_undecided(connection, name, references[name])
    extracts.erase_holding(connection, by_asked)
    return deleted


def _count_erased(connection: sa.Connection, deleted: Sequence[Row]) -> None:
    for maker, total in Counter((row.name, row.number, row.key_id) for row in deleted).items():
        insert = upsert(connection, erased_counts).values((*maker, total))
        added = {"total": erased_counts.c.total + total}
        connection.execute(insert.on_conflict_do_update(index_elements=erased_counts.primary_key, set_=added))


def _insert(connection: sa.Connection, new: dict[Slot, Decision]) -> int:
    """Insert the decisions whose slots are free, and return how many those were.

    The SQL is plain text with no result to fetch, since each call into the driver has to win the GIL back.
    """
    rows = [new[slot] for slot in sorted(new)]  # With one order for all writers, two cannot deadlock.
    inserted = 0
    for start in range(0, len(rows), _LOOKUP_SIZE):
        source, values = listed_rows(connection, _KINDS, rows[start : start + _LOOKUP_SIZE])
        inserted += connection.exec_driver_sql(_INSERT.format(source), values).rowcount
    return inserted


def _page(connection: sa.Connection, query: Query, search: Search, paging: PageSpec) -> Rows:
    return page(connection, _of_page(query, search, paging), decisions.c.id, PageSpec(paging.limit))


def _of_page(query: Query, search: Search, paging: PageSpec) -> Query:
    """Limit a query to the page's decisions, and one more."""
    found = _matching(search, ["id"], paging)
    return query.where(decisions.c.id.in_(narrowed(found.select(), found.c.id, PageSpec(paging.limit))))


def _matching(search: Search, names: Sequence[str], paging: PageSpec | None = None) -> sa.Subquery:
    """Select these columns of the decisions that match. `paging` limits them to about that page.

    One index serves a search both with and without `decision`: without, it is read once for each.
    """
    equal, cursor = _model_columns(search.model), paging.cursor if paging else None
    if search.reference is not None:
        # A reference has a few decisions at most. Found apart, they tempt no planner to another index.
        few = decisions.select().filter_by(reference=search.reference).cte().prefix_with("MATERIALIZED")
        equal |= {"decision": search.decision} if search.decision else {}
        return _during(few, names, search, cursor).filter_by(**equal).subquery()
    query = _during(decisions, names, search, cursor)
    runs = (
        narrowed(query, decisions.c.id, paging and PageSpec(paging.limit), equal | {"decision": decision})
        for decision in ([search.decision] if search.decision else _DECISIONS)
    )
    return sa.union_all(*(run.subquery().select() for run in runs)).subquery()


def _model_columns(model: Ref | str | None) -> dict[str, Any]:
    """Return the columns to match, in the order of their index."""
    if isinstance(model, Version):
        return {"number": model.number, "name": model.name}
    if isinstance(model, Alias):
        return {"asked": str(model)}
    return {} if model is None else {"name": model}


def _during(table: sa.FromClause, names: Sequence[str], search: Search, cursor: str | int | None) -> Query:
    query = sa.select(*(table.c[name] for name in names))
    if search.since is not None:
        query = query.where(table.c.id >= first_id_at(search.since))
    # Of two upper bounds, SQLite would seek to one and scan from there to the other.
    until = None if search.until is None else first_id_at(search.until)
    ends = [str(end) for end in (cursor, until) if end is not None]
    return query.where(table.c.id < min(ends)) if ends else query
