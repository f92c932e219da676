import asyncio
import threading
from functools import partial

from service.serving.slicer import Scheduler


def test_work_runs_by_priority_then_arrival_and_never_once_cancelled():
    async def scenario():
        scheduler, gate, order = Scheduler(1, "test"), threading.Event(), []
        scheduler.submit(0, gate.wait)
        ranked = zip([9, 2, 5, 2, 1], "abcde", strict=True)
        *kept, dropped = [
            scheduler.submit(priority, partial(order.append, name)) for priority, name in ranked
        ]
        failing = scheduler.submit(3, lambda: 1 / 0)
        dropped.cancel()
        await asyncio.sleep(0)
        gate.set()
        await asyncio.wait([*kept, failing])
        assert order == list("bdca") and isinstance(failing.exception(), ZeroDivisionError)

    asyncio.run(scenario())
