"""The certificate that the HTTP front shows, kept current when its files are renewed."""

import ssl

from trunkline.config.errors import ConfigError
from trunkline.config.models import TlsConfig
from trunkline.observe.log import logger
from trunkline.util.files import stamp_of


def load(files: TlsConfig) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(files.cert, files.key, password="")
    except OSError as error:
        raise ConfigError(
            f"tls: cannot load {files.cert} with {files.key}: {error}."
            " Give a PEM certificate and its unencrypted key."
        ) from None
    return context


class Certificate:
    """The listener's TLS context, which hands each handshake to the newest certificate that loaded."""

    def __init__(self, files: TlsConfig) -> None:
        """Raises `ConfigError`."""
        self._seen = stamp_of(files.cert), stamp_of(files.key)
        self._problem: str | None = None
        self.context = load(files)

    def follow(self, files: TlsConfig) -> None:
        before, self._seen = self._seen, (stamp_of(files.cert), stamp_of(files.key))
        if self._seen == before and not self._problem:
            return
        try:
            renewed = load(files)
        except ConfigError as error:
            if self._seen != before or str(error) != self._problem:
                logger.error("Keeping the certificate in use. %s", error)
            self._problem = str(error)
            return
        self._problem = None

        def use_renewed(connection: ssl.SSLSocket | ssl.SSLObject, name: str | None, _: object) -> None:
            connection.context = renewed

        # OpenSSL calls this in every handshake, whether or not the client names a host. Loading into
        # the listener's context would not do: it keeps one certificate for each type of key.
        self.context.sni_callback = use_renewed
        logger.info("Loaded the new certificate")
