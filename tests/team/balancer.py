"""Real nginx on the config that ships, with only its addresses and files changed."""

import socket
import ssl
import subprocess
from contextlib import contextmanager, suppress

from tests.support.certificates import self_signed
from tests.support.polling import wait_until
from tests.support.programs import ROOT, need


def certify(folder):
    """Write cert.pem and key.pem for 127.0.0.1, and return a context that trusts them."""
    certificate, key = self_signed("127.0.0.1")
    (folder / "cert.pem").write_text(certificate)
    (folder / "key.pem").write_text(key)
    return ssl.create_default_context(cafile=folder / "cert.pem")


@contextmanager
def nginx(folder, port, replica_ports):
    site = (ROOT / "deploy" / "nginx.conf").read_text()
    changes = {"listen 443": f"listen 127.0.0.1:{port}", "/etc/trunkline/tls": str(folder)}
    changes |= {f":{old} ": f":{new} " for old, new in zip((8001, 8002), replica_ports, strict=True)}
    for old, new in changes.items():
        assert old in site
        site = site.replace(old, new)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr; events {{}}\n"
        f"http {{ access_log off; {scratch}\n{site}}}"
    )
    command = [need("nginx"), "-e", "stderr", "-p", str(folder), "-c", "nginx.conf"]
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: process.poll() is not None or _listening(port))
            assert process.poll() is None, "nginx ended"
            yield
        finally:
            process.kill()


def _listening(port):
    with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False
