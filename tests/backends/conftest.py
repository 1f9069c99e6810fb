import re
import subprocess
import sys

import pytest

from tests.backends.running import BACKEND


@pytest.fixture(scope="module")
def serve_http():
    """Start a bundled server on HTTP and return its URL."""
    started = []

    def start(*arguments):
        process = subprocess.Popen([*BACKEND, *arguments, "--http", "0"], stderr=subprocess.PIPE, text=True)
        started.append(process)
        return re.fullmatch(r"Listening on (\S+)\n", process.stderr.readline())[1]

    yield start
    for process in started:
        process.terminate()
        print(process.communicate()[1], file=sys.stderr)
