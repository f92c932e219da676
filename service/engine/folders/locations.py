"""Where a folder may be, and the file system that reaches it. Credentials come from the environment alone."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from errno import ENOSPC
from importlib.util import find_spec
from os import strerror
from os.path import realpath
from typing import Any, TypeAlias
from urllib.parse import unquote

from service.errors import Forbidden, Invalid, Unavailable, WhytreeError

Roots: TypeAlias = Sequence[str] | None  # None allows any place, as a library's own caller may read any

_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*)://(.*)", re.DOTALL)
_ALIASES = {"s3a": "s3", "s3n": "s3", "local": "file"}
_LONGEST = 2000
_LONGEST_NAME = 255  # on a disk


def require_extra() -> None:
    if not all(map(find_spec, ("fsspec", "distributed", "cryptography"))):
        detail = "A folder needs Dask and fsspec. Install whytree with its extra `dask`."
        raise Invalid("extra_needed", detail)


def is_local(location: str) -> bool:
    return location.startswith("/")


def resolved(location: str, field: str = "location") -> str:
    """Return an absolute path without links, or a URL without `..`. No error quotes what may be a secret."""
    url = _URL.fullmatch(location)
    scheme, path = (_ALIASES.get(url[1].lower(), url[1].lower()), url[2]) if url else ("file", location)
    host = "" if scheme == "file" else path.partition("/")[0]
    faults = {
        f"have over {_LONGEST:,} characters": len(location) > _LONGEST,
        f"have a name of over {_LONGEST_NAME} bytes": not host
        and max(map(len, path.encode(errors="replace").split(b"/"))) > _LONGEST_NAME,
        "hold control characters": re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", location),
        "chain URLs": "::" in location or "://" in path,
        "hold credentials, which come from the environment": "@" in host or re.search(r":(?!\d+$)", host),
        "be a pattern or have a query": re.search(r"[*?\[\]]", location) or (host and "#" in path),
        "hide `..` or `/` by an escape": host
        and re.search(r"(?i)%2[ef]|%5c|\\", path)
        and ".." in unquote(path),
        "be relative": not (host.strip(".") or (scheme == "file" and is_local(path))),
    }
    if fault := next((fault for fault, found in faults.items() if found), None):
        detail = f"`{field}` must name one folder, like /data/loans or s3://bucket/loans. It cannot {fault}."
        raise Invalid("invalid_location", detail, field=field)
    if scheme == "file":
        return realpath(path)
    return f"{scheme}://{host}{posixpath.normpath('/' + path[len(host) :].lstrip('/'))}".rstrip("/")


def is_inside(location: str, folder: str) -> bool:
    """Whether one resolved location is the other, or is below it."""
    return f"{location}/".startswith(folder.rstrip("/") + "/")


def checked(location: str, roots: Roots, field: str = "location") -> str:
    """Return the resolved location, if it is under one of the roots."""
    found = resolved(location, field)
    require_inside(found, roots, f"`{field}`", field)
    return found


def require_inside(location: str, roots: Roots, what: str, field: str = "location") -> None:
    if roots is not None and not any(is_inside(location, resolved(root)) for root in roots):
        cure = "Use a place under one of them." if roots else "None is set."
        detail = f"{what} is outside WHYTREE_DATA_ROOTS, once links and `..` are resolved. {cure}"
        raise Forbidden("outside_roots", detail, field=field)


def file_system(location: str) -> tuple[Any, str]:
    """Return fsspec's file system for a location, and the location's path in it."""
    require_extra()
    import fsspec

    protocol = "file" if is_local(location) else location.partition(":")[0]
    try:
        system = fsspec.filesystem(protocol, use_listings_cache=False)
    except (ImportError, ValueError):
        detail = f"No fsspec package for {protocol}:// is installed. Install one, on the workers too."
        raise Invalid("extra_needed", detail) from None
    return system, fsspec.core.strip_protocol(location)


@contextmanager
def storage_errors(location: str) -> Iterator[None]:
    """Name a store's fault by its kind alone, since its message can quote a key."""
    try:
        yield
    except (WhytreeError, MemoryError):
        raise
    except Exception as error:
        kind, number = type(error).__name__, getattr(error, "errno", None)
        cause = strerror(number) if is_local(location) and number else kind
        if isinstance(error, PermissionError) or "Credential" in kind:
            detail = f"Access to {location} was refused ({cause}). Check the permissions and credentials."
            raise Invalid("location_refused", detail) from None
        if is_local(location) and not isinstance(error, OSError):
            raise
        cure = "Free some space there." if number == ENOSPC else "Check that every worker can reach it."
        raise Unavailable("location_unavailable", f"{location} cannot be used ({cause}). {cure}") from None
