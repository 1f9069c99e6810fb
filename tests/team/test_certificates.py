import ssl
from urllib.parse import urlsplit

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.certificates import self_signed
from tests.team.crew import Team


@pytest.mark.parametrize("new_key", ["of the same type", "of another type"])
def test_a_renewed_certificate_is_served_and_a_half_replaced_one_is_not(gateways, tmp_path, new_key):
    def shown():
        return ssl.get_server_certificate(("127.0.0.1", urlsplit(gateway.url).port))

    other_type = rsa.generate_private_key(65537, 2048) if new_key == "of another type" else None
    old, new = "".join(self_signed("localhost")), "".join(self_signed("localhost", other_type))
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
