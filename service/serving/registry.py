"""A snapshot of the keys and aliases, held in memory and kept within a second of the database."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from service.errors import NotFound, Unauthorized, Unavailable
from service.settings import Settings
from service.store import aliases, epoch, jobs, keys, versions
from service.store.aliases import Challenger
from service.store.database import Database
from service.store.keys import Key
from service.store.refs import Alias, Ref, Version

_POLL_SECONDS = 0.25
_READ_SECONDS = 2  # A read that hangs would keep a revoked key working.
_ADMIN = Key("settings", "admin", "admin")

log = logging.getLogger(__name__)


class Snapshot(NamedTuple):
    epoch: int
    keys: dict[str, Key]
    callers: dict[str, str]
    aliases: dict[Alias, Version]
    challengers: dict[Alias, Challenger]
    deleted: set[Version]


class Registry:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._database, self._most_outage = database, settings.max_outage_seconds
        secret = settings.admin_key.get_secret_value() if settings.admin_key else None
        self._own_keys = {keys.digest(secret.encode()): _ADMIN} if secret else {}
        # It reads in a thread of its own, so that no other work can delay a revocation.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="registry")
        self._lock = asyncio.Lock()
        self._is_offline = False
        self.snapshot = Snapshot(-1, {}, {}, {}, {}, set())
        self.snapshot = self._read()
        self._tried_at = self._read_at = time.monotonic()

    async def key(self, secret: bytes) -> Key:
        self.check_fresh()
        digest = keys.digest(secret)
        if digest not in self.snapshot.keys and not self._is_offline:
            await self.refresh()  # It may have been made a moment ago.
        if key := self.snapshot.keys.get(digest):
            return key
        if self._is_offline:
            raise Unavailable("database_unavailable", "The key cannot be checked while the database is down.")
        raise Unauthorized("bad_key", "The key is unknown or revoked.")

    async def may_read(self, key: Key, owner_id: str) -> bool:
        """Return whether `key` may see a decision that the key with `owner_id` asked for."""
        if key.id == owner_id or key.has("admin"):
            return True
        if owner_id not in self.snapshot.callers:
            await self.refresh()  # It may have been made a moment ago.
        return self.snapshot.callers.get(owner_id) == key.caller

    async def readable_keys(self, key: Key) -> list[str] | None:
        """Return the ids of the keys whose decisions `key` may see, or None if it may see all."""
        if key.has("admin"):
            return None
        await self.refresh()  # One may have been made a moment ago.
        return [id for id, caller in self.snapshot.callers.items() if caller == key.caller]

    def challenger(self, ref: Ref) -> Challenger | None:
        return self.snapshot.challengers.get(ref) if isinstance(ref, Alias) else None

    async def resolve(self, ref: Ref) -> Version:
        if isinstance(ref, Version):
            if ref in self.snapshot.deleted:
                raise versions.not_found(ref)
            return ref
        if version := self.snapshot.aliases.get(ref):
            return version
        return await asyncio.to_thread(self._resolve_in_database, ref)

    def check_fresh(self) -> None:
        if time.monotonic() - self._read_at > self._most_outage:
            detail = "The database has been unreachable for so long that keys and aliases may be out of date."
            raise Unavailable("database_unavailable", detail)

    async def refresh(self) -> None:
        """See all that was committed before this call, if the database answers. Callers share one read."""
        asked_at = time.monotonic()
        async with self._lock:
            if self._tried_at < asked_at:
                await self._try_reading()

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await self.refresh()

    async def _try_reading(self) -> None:
        started = time.monotonic()
        try:
            self.snapshot = await asyncio.wrap_future(self._thread.submit(self._read))
        except Exception as error:
            if not self._is_offline:
                log.warning("Keys and aliases cannot be read: %s", error.__cause__ or error)
            self._is_offline, self._tried_at = True, time.monotonic()
        else:
            self._is_offline, self._tried_at, self._read_at = False, started, started

    def _read(self) -> Snapshot:
        with self._database.read(_READ_SECONDS) as connection:
            number = epoch.current(connection)  # Read first, so that a change meanwhile is read again.
            if number == self.snapshot.epoch:
                return self.snapshot
            valid = keys.valid_by_digest(connection) | self._own_keys
            callers = keys.callers(connection) | {_ADMIN.id: _ADMIN.caller}
            champions, challengers = aliases.pointers(connection)
            return Snapshot(number, valid, callers, champions, challengers, versions.deleted(connection))

    def _resolve_in_database(self, alias: Alias) -> Version:
        with self._database.read() as connection:
            try:
                return aliases.resolve(connection, alias)
            except NotFound as error:
                if error.code == "model_not_found" and jobs.is_training(connection, alias.name):
                    detail = f"The model {alias.name} is being trained. Ask again when its job has ended."
                    raise Unavailable("model_in_training", detail) from None
            return aliases.resolve(connection, alias)  # The job may have ended between the two queries.
