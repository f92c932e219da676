"""A client that openapi-python-client makes from `/openapi.json`."""

import importlib
import io
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.calls import CSV, ok
from tests.servers import ADMIN_KEY

# It needs older libraries than whytree does, so `make test` installs it apart.
GENERATOR = shutil.which("openapi-python-client", path=Path(sys.prefix, "generator/bin")) or shutil.which(
    "openapi-python-client"
)

pytestmark = pytest.mark.skipif(not GENERATOR, reason="openapi-python-client is not installed")


@pytest.fixture(scope="module")
def generated(shared_server, tmp_path_factory):
    """Imports a module of the client."""
    folder = tmp_path_factory.mktemp("generated")
    (folder / "openapi.json").write_bytes(shared_server("sqlite").http.get("/openapi.json").content)
    (folder / "config.json").write_text('{"post_hooks": []}')
    options = ["--path=openapi.json", "--config=config.json", "--meta=none", "--fail-on-warning"]
    subprocess.run([GENERATOR, "generate", *options, "--output-path=generated"], cwd=folder, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield lambda module: importlib.import_module(f"generated.{module}")


def test_it_has_every_route(generated, sqlite_server):
    paths = ok(sqlite_server.http.get("/openapi.json"))["paths"]
    for operation in (operation for operations in paths.values() for operation in operations.values()):
        assert generated(f"api.{operation['tags'][0]}.{operation['operationId']}").sync_detailed


def test_it_trains_revises_and_predicts(generated, sqlite_server, name):
    models, File = generated("models"), generated("types").File
    with generated("client").AuthenticatedClient(sqlite_server.url, ADMIN_KEY) as client:

        def call(route, *arguments, **keywords):
            response = generated(f"api.{route}").sync_detailed(*arguments, client=client, **keywords)
            assert response.status_code < 300, response.content
            return response.parsed

        def train(**fields):
            body = models.TrainJsonTrainRequest.from_dict({"name": name, "target": "status", **fields})
            assert call("jobs.train", body=body, wait=400).status == "succeeded"

        def decision(version):
            question = {"model": f"{name}:{version}", "record": {"income": 1000, "region": "north"}}
            return call("predictions.predict", body=models.PredictQuestion.from_dict(question)).decision

        file = File(io.BytesIO(CSV.encode()), "loans.csv")
        dataset = call("datasets.upload_dataset", body=models.UploadDatasetFilesBody(file=file)).id
        settings = {"algorithm": "c4.5", "positive_class": "bad", "columns": {"income": {"required": True}}}
        train(dataset=dataset, validation="none", **settings)
        assert not decision(1)

        revision = models.ReviseRevision(policy=models.PolicyChangeInput(decline=0.5))
        revision.columns = models.ReviseRevisionColumnsType0()
        revision.columns["income"] = models.ColumnOptionsInput(label="Income")
        call("models.revise", f"{name}:1", body=revision)
        assert decision(2) == "decline"

        body = models.TrainJsonTrainRequest(name=name, target="status", dataset=dataset, based_on=f"{name}:2")
        assert call("jobs.train", body=body, wait=400).status == "succeeded"
        card = call("models.read_card", f"{name}:3")
        assert (card.algorithm, card.inputs[0].name, card.inputs[0].required) == ("c4.5", "income", True)
