"""The route that tells a key what it may do."""

from fastapi import APIRouter
from pydantic import BaseModel

from service.api.context import AnyKey
from service.store.keys import Role

router = APIRouter(tags=["keys"])


class OwnKey(BaseModel):
    id: str
    name: str
    role: Role


@router.get("/key")
async def read_own_key(key: AnyKey) -> OwnKey:
    """The key that made this request."""
    return OwnKey(**key._asdict())
