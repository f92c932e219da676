from types import SimpleNamespace

import pytest

from tests.calls import train, upload
from tests.loans import BOOK, LATER, OPTIONS


@pytest.fixture
def loans(api, name):
    """The ids of two datasets. The model `name` was trained on the first."""
    ids = SimpleNamespace(book=upload(api, BOOK.write_csv()), later=upload(api, LATER.write_csv()))
    train(api, name, dataset=ids.book, **OPTIONS)
    return ids
