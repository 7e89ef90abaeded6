"""Whether memory and the live journals level off on a steady book, and how small the archive is.

python bench/long_run.py 20000000
"""

import sys
import time

from harness import folder_mib, resident_mib, throwaway_cluster

from quorumex.chaos.load.runner import Load
from quorumex.chaos.load.traders import Traders

_ROWS = 10


def main(commands: int) -> None:
    with throwaway_cluster() as (cluster, gateways):
        files, pid = cluster.file.node_files(1), cluster.statuses()[1].pid
        traders = Traders(1, "bench", symbols=50, accounts=1000, run="abcdef-")
        print("commands   seconds  least MiB  most MiB  journals MiB  archive MiB")
        with Load(gateways, traders, batch=1000, in_flight=8) as load:
            for row in range(1, _ROWS + 1):
                memory, journals = [], []
                while load.acknowledged < commands * row // _ROWS:
                    load.check()
                    memory.append(resident_mib(pid))
                    journals.append(folder_mib(files.root / "inputs", files.root / "events"))
                    time.sleep(0.2)
                print(
                    f"{load.acknowledged:>8}  {load.elapsed_s:8.0f}  {min(memory):9}  "
                    f"{max(memory):8}  {max(journals):12}  {folder_mib(files.root / 'archive'):11}",
                    flush=True,
                )
        packs = files.packs()
        archives = packs.inputs, packs.events
        packed = sum(sum(pack_store.sizes.values()) for pack_store in archives)
        raw = sum(
            pack_store.open(s).index.record_bytes
            for pack_store in archives
            for s in pack_store.sizes
        )
        print(f"the archive is {raw / packed:.2f} times smaller than its {raw} bytes of records")
        print("terms:", [status and status.term for status in cluster.statuses().values()])


if __name__ == "__main__":
    main(int(sys.argv[1]))
