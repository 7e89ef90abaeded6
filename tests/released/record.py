"""Adds what is new to surface.txt and checksums.txt. It never removes a line.

`make record-released` runs it. A line that has been committed is a promise for all later releases.
It records nothing while a recorded line is false, since the new name of a renamed thing would
otherwise become a promise too.
"""

import argparse
import sys

from released import lists, surface


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--incidental-imports",
        action="store_true",
        help="also record the exported names that the SDK's submodules only import, as for 0.1.0",
    )
    incidental = parser.parse_args().incidental_imports

    recorded, checksums = lists.read(lists.SURFACE), lists.checksums()
    broken = sorted(lists.read(lists.CHECKSUMS) - checksums)
    new = set(surface.submodule_imports(incidental=incidental))
    for section in surface.SECTIONS:
        false, unrecorded = surface.compare(section, recorded)
        broken += false
        new.update(unrecorded)
    if broken:
        sys.exit("\n".join(["Nothing was recorded, because these are no longer true:", *broken]))
    for line in lists.add(lists.SURFACE, new) + lists.add(lists.CHECKSUMS, checksums):
        print(f"+ {line}")


if __name__ == "__main__":
    main()
