"""docs/caching.md, followed from the first miss to Redis."""

import re

from tests.docs.runner import Guide
from tests.support.programs import free_port, need


def times_in(output):
    return re.findall(r"Current time: [\d :-]+", output)


def test_the_caching_guide(tmp_path):
    need("curl"), need("redis-server")
    ports = {port: str(free_port()) for port in ("8000", "8001", "6379")}
    with Guide("caching.md", tmp_path, replace=ports) as guide:
        guide.follow("Put the gateway in front")
        guide.follow("See a miss and a hit")
        guide.follow("Stay within a quota")
        guide.wait_for("Applied the new config")
        guide.follow("Use it up")
        (stored,) = times_in(guide.output)

        guide.follow("Answer while the server cannot")
        assert times_in(guide.output) == [stored]
        guide.follow("Clear the cache")
        assert "rate limit" in guide.run("trunkline call get_time --config client.json", "fails")

        guide.follow("Keep entries in Redis")
        first, second = times_in(guide.output)
        assert first == second
