"""Every setting, read from the WHYTREE_* variables. docs/running.md describes each."""

from pathlib import Path

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from service.errors import Invalid

MIB = 2**20


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="WHYTREE_", env_ignore_empty=True, frozen=True)

    database_url: str = Field(default="sqlite:///whytree.db", repr=False)
    admin_key: SecretStr | None = Field(default=None, min_length=16)
    key_file: Path = Path("whytree.key")

    max_upload_bytes: PositiveInt = 2048 * MIB
    max_train_body_bytes: PositiveInt = 256 * MIB
    max_body_bytes: PositiveInt = 16 * MIB
    max_records: PositiveInt = 10_000
    max_steps: PositiveInt = 500_000
    max_columns: PositiveInt = 5_000
    max_queued_jobs: PositiveInt = 1_000
    max_job_seconds: PositiveFloat = 7_200
    max_job_memory_bytes: PositiveInt | None = None

    readers: PositiveInt = 2
    lease_seconds: float = Field(default=15, ge=2)
    model_cache_bytes: PositiveInt = 1024 * MIB
    max_outage_seconds: float = Field(default=300, ge=1)


def variable(setting: str) -> str:
    return f"WHYTREE_{setting.upper()}"


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        # pydantic's own message would repeat the value, which may be a secret.
        faults = [f"{variable(str(fault['loc'][0]))}: {fault['msg']}." for fault in error.errors()]
        raise Invalid("bad_setting", " ".join(faults)) from None
