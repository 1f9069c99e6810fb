"""Real nginx on the config that ships, with only its addresses and files changed."""

import ipaddress
import socket
import ssl
import subprocess
import time
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.programs import ROOT, need


def certify(folder):
    """Write cert.pem and key.pem for 127.0.0.1, and return a context that trusts them."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    day = timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / "cert.pem").write_bytes(certificate.public_bytes(pem))
    plain = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "key.pem").write_bytes(plain)
    return ssl.create_default_context(cafile=folder / "cert.pem")


@contextmanager
def nginx(folder, port, replica_ports):
    site = (ROOT / "deploy" / "nginx.conf").read_text()
    changes = {"listen 443": f"listen 127.0.0.1:{port}", "/etc/trunkline/tls": str(folder)}
    changes |= {f":{old};": f":{new};" for old, new in zip((8001, 8002), replica_ports, strict=True)}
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
            while not _listening(port):
                assert process.poll() is None, "nginx ended"
                time.sleep(0.02)
            yield
        finally:
            process.kill()


def _listening(port):
    with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False
