import datetime
import ssl
from urllib.parse import urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.robustness.remote import self_signed
from tests.team.crew import Team


def with_rsa_key():
    key, name = rsa.generate_private_key(65537, 2048), x509.Name.from_rfc4514_string("CN=localhost")
    now = datetime.datetime.now(datetime.UTC)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + datetime.timedelta(days=1))
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (draft.sign(key, hashes.SHA256()).public_bytes(pem) + private).decode()


@pytest.mark.parametrize("new_key", ["of the same type", "of another type"])
def test_a_renewed_certificate_is_served_and_a_half_replaced_one_is_not(gateways, tmp_path, new_key):
    def shown():
        return ssl.get_server_certificate(("127.0.0.1", urlsplit(gateway.url).port))

    old, new = (self_signed(tmp_path / name, "localhost").read_text() for name in ("old.pem", "new.pem"))
    if new_key == "of another type":
        new = with_rsa_key()
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    cert.write_text(old)
    key.write_text(old)
    team = Team(tmp_path, tls={"cert": "cert.pem", "key": "key.pem"})
    gateway = gateways.http(team.path)
    assert shown() in old

    cert.write_text(new)
    gateway.wait_for_log("Keeping the certificate in use")
    assert shown() in old
    team.change(roles={"dev": {}})
    gateway.wait_for_log("Applied the new config")

    key.write_text(new)
    gateway.wait_for_log("Loaded the new certificate")
    assert shown() in new
