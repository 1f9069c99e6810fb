"""Runs the real `trunkline` command."""

import itertools
import json
import os
import queue
import re
import subprocess
import sys
import threading

# The variable names the Python of another copy, such as a release, to see whether a test fails there.
TRUNKLINE = [os.environ.get("TRUNKLINE_UNDER_TEST", sys.executable), "-m", "trunkline"]
DEADLINE = 60


class Gateway:
    """A running `trunkline serve`. `send` and `receive` speak to its stdio front; `url` is its HTTP one."""

    def __init__(self, config_path, arguments, env):
        self.config_path = config_path
        self.env = env
        self.url = None
        self.log = ""
        self._logged = threading.Condition()
        self._lines = queue.Queue()
        self.process = subprocess.Popen(
            [*TRUNKLINE, "serve", "--config", str(config_path), *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, **env},
        )
        self._log_reader = threading.Thread(target=self._read_log, daemon=True)
        self._log_reader.start()
        threading.Thread(target=self._read_output, daemon=True).start()

    def _read_log(self):
        for line in self.process.stderr:
            with self._logged:
                self.log += line.decode(errors="replace")
                self._logged.notify_all()

    def _read_output(self):
        for line in self.process.stdout:
            self._lines.put(line)
        self._lines.put(None)

    def wait_for_log(self, pattern, timeout=DEADLINE):
        with self._logged:
            found = self._logged.wait_for(lambda: re.search(pattern, self.log), timeout)
        assert found, f"{pattern!r} was never logged:\n{self.log}"
        return found

    def send(self, message):
        line = message if isinstance(message, bytes) else json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def receive(self, timeout=DEADLINE):
        line = self._lines.get(timeout=timeout)
        assert line is not None, f"the gateway ended:\n{self.log}"
        return json.loads(line)

    def stop(self):
        """End the gateway. After this, `log` is whole."""
        self.process.terminate()
        try:
            self.process.wait(DEADLINE)
        finally:
            self.process.kill()
        self._log_reader.join(5)


class Gateways:
    """Starts gateways for one test and stops them after it."""

    def __init__(self, folder):
        self.folder = folder
        self._numbers = itertools.count()
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for gateway in self._started:
            gateway.stop()
            print(gateway.log[-20_000:], file=sys.stderr)

    def write(self, config):
        """Return the path of a config, which is given as a path or as a dict to save."""
        if not isinstance(config, dict):
            return config
        path = self.folder / f"config-{next(self._numbers)}.json"
        path.write_text(json.dumps(config))
        return path

    def stdio(self, config, *arguments, env=None):
        self._started.append(Gateway(self.write(config), arguments, env or {}))
        return self._started[-1]

    def http(self, config, address="0", env=None):
        gateway = self.stdio(config, "--http", str(address), env=env)
        gateway.url = gateway.wait_for_log(r"Listening on (\S+)")[1]
        return gateway


def trunkline(*arguments, env=None, **options):
    """Run a command to its end."""
    return subprocess.run(
        [*TRUNKLINE, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=DEADLINE,
        env={**os.environ, **(env or {})},
        **options,
    )
