"""A real Redis server for one test."""

import math
import signal
import subprocess

from tests.support.programs import free_port, need

_AGE = """
for _, key in ipairs(redis.call('KEYS', '*')) do
  local left = redis.call('PTTL', key)
  if left >= 0 then redis.call('PEXPIRE', key, left - ARGV[1]) end
end
"""


class RedisServer:
    """`with RedisServer(folder) as redis:` runs one at `redis.url`. It saves to disk only on `SAVE`."""

    def __init__(self, folder, *options):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._command = [need("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port)]
        self._command += ["--dir", str(folder), "--save", "", *options]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        """Start it, or start it again on the same port."""
        self.process = subprocess.Popen(self._command, stdout=subprocess.PIPE, text=True)
        log = ""
        while "ready to accept connections" not in log.lower():
            line = self.process.stdout.readline()
            assert line, f"redis-server ended:\n{log}"
            log += line

    def stop(self):
        """End it as a crash would."""
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def pause(self):
        """Leave its connections open and unanswered."""
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def skip(self, seconds):
        """Age every key as that much time would. Redis counts by a clock of its own."""
        with self.client() as client:
            client.eval(_AGE, 0, math.ceil(seconds * 1000))

    def client(self):
        import redis

        return redis.Redis.from_url(self.url)
