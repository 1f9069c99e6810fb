import ssl
from urllib.parse import urlsplit

from tests.robustness.remote import self_signed


def test_a_renewed_certificate_is_served_and_a_half_replaced_one_is_not(gateways, tmp_path):
    def shown():
        return ssl.get_server_certificate(("127.0.0.1", urlsplit(gateway.url).port))

    old, new = (self_signed(tmp_path / name, "localhost").read_text() for name in ("old.pem", "new.pem"))
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    cert.write_text(old)
    key.write_text(old)
    gateway = gateways.http({"mcpServers": {}, "tls": {"cert": "cert.pem", "key": "key.pem"}})
    assert shown() in old

    cert.write_text(new)
    gateway.wait_for_log("Keeping the certificate in use")
    assert shown() in old

    key.write_text(new)
    gateway.wait_for_log("Loaded the new certificate")
    assert shown() in new
