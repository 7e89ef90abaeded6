"""The shell commands of the docs, run as they are written."""

import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from support.processes import QUORUMEX

DOCS = Path(__file__).parents[2] / "docs"


def sh_blocks(page, heading):
    """Return the `sh` code blocks under a page's `## heading`, with those of its subsections."""
    sections = (DOCS / page).read_text("utf-8").split("\n## ")
    [section] = (each for each in sections if each.startswith(f"{heading}\n"))
    blocks = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    assert blocks, f"{page} has no commands under {heading!r}"
    return blocks


def shell(*command, script=None, **options):
    """Run a command that must succeed, with `script` as its input, and return its output."""
    done = subprocess.run(
        command, input=script, capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert "Traceback" not in done.stderr, done.stderr[-3000:]
    return done.stdout


def follow_runbook(heading, folder, *, block=None, env=None, stand_ins=None):
    """Run the commands of a section of the runbook in `folder`, and return what they print.

    They run in one bash, which stops at the first failure. `block` picks a code block or a tuple of
    them, counting from 0, so that a test can act between two. `env` gives the variables that they
    read, such as `QUORUMEX_CONFIG`. `stand_ins` maps programs that a test cannot use, such as
    `ssh`, to the scripts that take their place.
    """
    blocks = sh_blocks("runbook.md", heading)
    if block is not None:
        blocks = [blocks[index] for index in (block if isinstance(block, tuple) else [block])]
    return run_script("".join(blocks), folder, env=env, stand_ins=stand_ins)


def run_script(script, folder, *, env=None, stand_ins=None):
    """Run shell commands of the docs as `follow_runbook` does, and return what they print."""
    programs = {"quorumex": f'exec {shlex.join(QUORUMEX)} "$@"', **(stand_ins or {})}
    with tempfile.TemporaryDirectory() as bin_dir:
        for name, body in programs.items():
            program = Path(bin_dir, name)
            program.write_text(f"#!/usr/bin/env bash\nset -euo pipefail\n{body}\n")
            program.chmod(0o755)
        variables = os.environ | {name: str(value) for name, value in (env or {}).items()}
        variables["PATH"] = f"{bin_dir}{os.pathsep}{variables['PATH']}"
        return shell("bash", "-euo", "pipefail", "-c", script, script="", cwd=folder, env=variables)
