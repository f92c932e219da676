import asyncio
import os
import time
from contextlib import closing

import pytest

from service.errors import Unavailable
from service.jobs.readers import Readers
from service.settings import Settings


@pytest.mark.soak
def test_an_endless_upload_holds_up_no_report_and_no_stop():
    async def run():
        with closing(Readers(Settings(readers=1))) as readers:
            upload = readers.call_on_upload(time.sleep, 600)
            assert await asyncio.wait_for(readers.call(os.getpid), 120) != os.getpid()
        with pytest.raises(Unavailable, match="stopping"):
            await upload

    asyncio.run(run())
