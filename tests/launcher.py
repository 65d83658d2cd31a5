"""Runs `command` in a child of the fork server, as a new session in `directory`.

The server has imported Snakemake, which is most of a short run. `Pipeline` supplies the globals.
"""

import atexit
import logging
import os
import runpy
import signal
import sys

command, directory, environment = (
    globals()[key] for key in ("command", "directory", "environment")
)

os.setsid()
os.chdir(directory)
os.environ.clear()
os.environ.update(environment)
with (directory / ".output").open("a") as output:
    os.dup2(output.fileno(), 1)
    os.dup2(output.fileno(), 2)
# A shell that runs the tests in the background makes them ignore Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)

if command[:2] != [sys.executable, "-m"]:
    os.execvp(command[0], command)
sys.argv = command[2:]
sys.path[:0] = [str(directory), *filter(None, os.getenv("PYTHONPATH", "").split(os.pathsep))]
atexit.register(logging.shutdown)  # The fork server clears the exit handlers.
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
