"""What an alias's callers would notice, were another version to answer them."""

from collections.abc import Iterator
from typing import NamedTuple

from service import jsontext
from service.engine.model import Model
from service.engine.report import trial
from service.engine.report.trial import Trial
from service.store import datasets, decisions, versions
from service.store.database import Database
from service.store.jobs import DatasetIds
from service.store.pages import PageSpec
from service.store.refs import Alias, Version

_FEWEST_DECISIONS = 200


class Check(NamedTuple):
    differences: list[str]
    trial: Trial | None = None


def check(
    database: Database, alias: Alias, holder: Version | None, model: Model, dataset: DatasetIds | None
) -> Check:
    """Compare `model`, which was trained on `dataset`, with the version that now holds the alias."""
    differences = trial.constant_risk_warnings(model)
    if holder is None:
        return Check(differences)
    older = versions.load(database, holder)
    differences += model.interface.breaking_changes(older.interface)
    if not (older.options.policy and model.options.policy):
        return Check(
            differences, Trial(detail="No rows were tried: only versions with a policy make decisions.")
        )
    with database.read() as connection:
        earlier = versions.get(connection, holder).lineage.get("dataset")
    ids = list(dict.fromkeys(datasets.listed(dataset) + datasets.listed(earlier)))
    trials = list(filter(None, _trials(database, alias, older, model, ids)))
    if not trials and (older.rulebook.rules or model.rulebook.rules):
        found = _trials(database, alias, trial.on_inputs_alone(older), trial.on_inputs_alone(model), ids)
        note = ", without the rules that read other fields"
        trials = [own.model_copy(update={"detail": own.detail + note}) for own in found if own]
    nothing = Trial(
        detail=f"No rows were tried: there are neither {_FEWEST_DECISIONS} recorded decisions "
        "nor a dataset with the inputs of both versions."
    )
    worst = max(trials, key=lambda tried: len(tried.surprises()), default=nothing)
    return Check(differences + worst.surprises(), worst)


def _trials(
    database: Database, alias: Alias, older: Model, newer: Model, ids: list[str]
) -> Iterator[Trial | None]:
    """Without enough decisions, every dataset is tried: the newer may lack all who were declined."""
    inputs = {column.field for model in (older, newer) for column in model.fields if not column.optional}
    with database.read() as connection:
        latest = decisions.newest(connection, decisions.Search(alias), PageSpec(trial.MOST_ROWS)).items
        stored = datasets.find_all(connection, ids)
    records = [record for row in latest if inputs <= (record := jsontext.load(row.inputs.encode())).keys()]
    if len(records) >= _FEWEST_DECISIONS:
        yield trial.on_records(older, newer, records, f"recorded decisions of {alias}")
        return
    for row in stored:
        if inputs <= set(datasets.column_names(row)):
            frame = datasets.read_kept(database, row)
            yield trial.on_table(older, newer, frame, f"rows of the dataset {row.id}")
