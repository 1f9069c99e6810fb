import gc
import signal
import time

import pytest
from hypothesis.internal.conjecture import providers

from tests.support.gateway import Gateways
from trunkline.util import clock


def pytest_configure():
    # Hypothesis also draws constants from whichever of our modules are loaded, so that a seeded test's
    # examples would depend on the tests before it. It has no setting for this.
    providers.is_local_module_file = lambda _: False
    # Under `nohup`, or in a shell's background, gateways would inherit that these are ignored.
    # A handler is not inherited.
    for name in ("SIGHUP", "SIGINT", "SIGQUIT"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_IGN:
            signal.signal(getattr(signal, name), lambda *_: None)


def pytest_collection_finish():
    # Or else each full collection walks all the libraries and cases, and stalls the test that it falls into.
    gc.freeze()


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A scratch home folder, so that no test reads or writes a real config."""
    home = tmp_path / "home"
    home.mkdir()
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_DATA_HOME", "CODEX_HOME", "TRUNKLINE_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    monkeypatch.setenv("TRUNKLINE_HOME", str(home / "trunkline"))
    return home


@pytest.fixture(autouse=True)
def true_time():
    """Set this process's clock back after a test that has moved it, so that it agrees with others again."""
    yield
    if (ahead := clock.elapsed() - time.monotonic()) > 0.001:
        clock.advance(-ahead)


@pytest.fixture
def patient():
    """Keeps a busy test machine from looking like a slow Redis."""
    with clock.stopped():
        yield


@pytest.fixture
def gateways(tmp_path):
    with Gateways(tmp_path) as gateways:
        yield gateways
