"""A `json` export becomes a version, in a reader: parsing a large one takes seconds and gigabytes."""

from pydantic import BaseModel

from service.engine.model import Model
from service.engine.model.format import outline
from service.engine.options import parse
from service.jobs.reading import Upload
from service.store import releases
from service.store.database import Database
from service.store.lineage import Source
from service.store.releases import Published, Release


class _Export(BaseModel):
    lineage: Source | None = None


def import_export(database: Database, upload: Upload, release: Release) -> Published:
    file = upload.path.read_bytes()
    model = Model.from_json(file)
    source = parse(_Export, outline(file)).model_dump(mode="json")["lineage"]
    lineage = {"origin": "imported", "file_sha256": upload.sha256(), "imported_from": source}
    return releases.publish(database, model, release, lineage)
