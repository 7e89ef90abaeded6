"""The gateway's pool of shards, and the background tasks that it owns."""

import asyncio

from quorumex.gateway.shards.pool import ShardPool


def test_a_task_that_is_spawned_after_closing_does_not_keep_the_process_alive():
    async def main():
        async with asyncio.timeout(60), asyncio.TaskGroup() as tasks:
            pool = ShardPool([], tasks)
            await pool.close()
            pool.spawn(work())

    async def work():
        started.append(True)
        await asyncio.Event().wait()

    started = []
    asyncio.run(main())
    assert not started
