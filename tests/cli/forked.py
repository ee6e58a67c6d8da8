"""Runs `opgen` in a fork of a process that has imported it, which saves most of a second."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["pytest", "opgen.emit", "opgen.cli.build", "opgen.cli.project", "rich.progress"]
)


def _main(folder, arguments, environment, log):
    from opgen.cli import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    file = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(file, stream)
    # As with `python -m`. The checkout has a `generated` of its own, which must not be found.
    checkout = str(Path(__file__).parents[2])
    sys.path[:] = [str(folder), *(path for path in sys.path if path != checkout)]
    sys.argv[1:] = map(str, arguments)
    main()


def run(folder, arguments):
    """The exit status, and all that it printed."""
    with tempfile.NamedTemporaryFile("r") as log:
        process = _CONTEXT.Process(target=_main, args=(folder, arguments, {**os.environ}, log.name))
        process.start()
        process.join()
        return process.exitcode, log.read()
