import asyncio
import socket
import ssl
from urllib.parse import urlsplit

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.certificates import self_signed
from tests.team.crew import Team
from trunkline.config.models import TlsConfig
from trunkline.front.http.server.tls import Certificate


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


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@pytest.mark.parametrize("name", ["localhost", None], ids=["with SNI", "without SNI"])
def test_each_renewal_is_shown_on_either_loop_whatever_the_type_of_key(tmp_path, loop, version, name):
    path = tmp_path / "both.pem"
    files = TlsConfig(cert=str(path), key=str(path))
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client.check_hostname, client.verify_mode, client.maximum_version = False, ssl.CERT_NONE, version

    def renew(key=None):
        (draft := tmp_path / "draft").write_text(pem := "".join(self_signed("localhost", key)))
        draft.replace(path)
        return pem

    def shown(address):
        with client.wrap_socket(socket.create_connection(address), server_hostname=name) as connection:
            return ssl.DER_cert_to_PEM_cert(connection.getpeercert(binary_form=True))

    async def serve():
        renew()
        certificate = Certificate(files)
        listening = asyncio.get_running_loop().create_server
        async with await listening(asyncio.Protocol, "127.0.0.1", 0, ssl=certificate.context) as server:
            for key in (rsa.generate_private_key(65537, 2048), None, None):
                pem = renew(key)
                certificate.follow(files)
                assert await asyncio.to_thread(shown, server.sockets[0].getsockname()) in pem

    pytest.importorskip(loop).run(serve())
