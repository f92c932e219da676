"""Every setting, read from the WHYTREE_* variables. docs/running.md describes each."""

import logging
import os
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from service.errors import Invalid

MIB = 2**20
DAY_SECONDS = 24 * 3600

_PREFIX = "WHYTREE_"
_NOT_SETTINGS = ("url", "key", "reference_dir")  # The command line reads two, and the benchmarks one.
# The first of each pair would be void if it were over the second.
_NESTED_LIMITS = [("max_train_body_bytes", "max_upload_bytes"), ("max_upload_bytes", "max_job_memory_bytes")]

log = logging.getLogger(__name__)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=_PREFIX, env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    database_url: str = Field(default="sqlite:///whytree.db", repr=False)
    admin_key: SecretStr | None = Field(default=None, min_length=16)
    key_file: Path = Path("whytree.key")

    max_upload_bytes: PositiveInt = 2048 * MIB
    max_train_body_bytes: PositiveInt = 256 * MIB
    max_body_bytes: PositiveInt = 16 * MIB
    max_records: PositiveInt = 10_000
    max_steps: PositiveInt = 500_000
    max_node_visits: PositiveInt = 1_000_000_000
    max_answer_bytes: PositiveInt = 64 * MIB
    max_columns: PositiveInt = 5_000
    # The model format holds no more than these three defaults.
    max_classes: int = Field(default=256, ge=2, le=256)
    max_trees: int = Field(default=5_000, ge=1, le=5_000)
    max_nodes: int = Field(default=5_000_000, ge=1, le=5_000_000)
    max_queued_jobs: PositiveInt = 1_000
    max_job_seconds: PositiveFloat = 7_200
    max_job_memory_bytes: PositiveInt | None = None

    readers: PositiveInt = 2
    lease_seconds: float = Field(default=15, ge=2)
    model_cache_bytes: PositiveInt = 1024 * MIB
    max_outage_seconds: float = Field(default=300, ge=1)
    decision_days: PositiveFloat | None = None

    data_roots: Annotated[tuple[str, ...], NoDecode] = ()
    dask_address: str | None = None

    @field_validator("database_url")
    @classmethod
    def _has_plain_host(cls, url: str) -> str:
        """The password's end would be taken for the host, which errors show."""
        if re.match(r"[^:]*://[^:/]*:[^@]*@[^/?]*@", url):
            raise ValueError("Write each @ of the password as %40")
        return url

    @field_validator("data_roots", mode="before")
    @classmethod
    def _split_at_commas(cls, roots: object) -> object:
        return (
            [root.strip() for root in roots.split(",") if root.strip()] if isinstance(roots, str) else roots
        )

    @field_validator("data_roots")
    @classmethod
    def _are_plain_addresses(cls, roots: tuple[str, ...]) -> tuple[str, ...]:
        """A relative path would mean another folder to each process."""
        if not all(re.fullmatch(r"(/|file:///|\w+://[^/@:?]+(/|$))(?!.*(::|\?)).*", root) for root in roots):
            raise ValueError("Give absolute paths or URLs such as s3://bucket/loans, with no credentials")
        return roots

    @field_validator("admin_key")
    @classmethod
    def _fits_a_header(cls, key: SecretStr | None) -> SecretStr | None:
        if key and not re.fullmatch(r"[!-~][ -~]*[!-~]", key.get_secret_value()):
            raise ValueError("Use printable ASCII, with no space or line break at either end")
        return key


def variable(setting: str) -> str:
    return _PREFIX + setting.upper()


def read_settings() -> Settings:
    """Read and check the settings. No error repeats a value, which may be a secret."""
    try:
        settings = Settings()
    except ValidationError as error:
        faults = [
            f"{variable(str(fault['loc'][0]))}: {fault['msg'].removeprefix('Value error, ')}."
            for fault in error.errors()
        ]
    else:
        faults = _misspellings(settings) + _contradictions(settings)
    if faults:
        raise Invalid("bad_setting", " ".join(faults))
    return settings


def _misspellings(settings: Settings) -> list[str]:
    """Names unlike any setting only get a warning: Kubernetes makes some for a service called whytree."""
    given = {name[len(_PREFIX) :].lower() for name in os.environ if name.upper().startswith(_PREFIX)}
    faults, ignored = [], []
    for name in sorted(given - {*Settings.model_fields, *_NOT_SETTINGS}):
        near = get_close_matches(name, Settings.model_fields, 1, cutoff=0.65)
        if near and near[0] not in settings.model_fields_set:
            faults.append(f"{variable(name)} is not a setting. Did you mean {variable(near[0])}?")
        else:
            ignored.append(variable(name))
    if ignored:
        log.warning("These variables are not settings, and do nothing: %s", ", ".join(ignored))
    return faults


def _contradictions(settings: Settings) -> list[str]:
    """Compare only limits that were both set, since one may be lowered alone."""
    return [
        f"{variable(inner)} is over {variable(outer)}, which bounds it. Lower the one or raise the other."
        for inner, outer in _NESTED_LIMITS
        if {inner, outer} <= settings.model_fields_set and getattr(settings, inner) > getattr(settings, outer)
    ]
