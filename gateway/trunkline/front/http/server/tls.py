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
    def __init__(self, files: TlsConfig) -> None:
        """Raises `ConfigError`."""
        self._seen = stamp_of(files.cert), stamp_of(files.key)
        self.context = load(files)

    def follow(self, files: TlsConfig) -> None:
        before, self._seen = self._seen, (stamp_of(files.cert), stamp_of(files.key))
        if self._seen == before:
            return
        try:
            # The listener keeps its first context, which from now on hands connections to the new one.
            # Loading into it would not do: it keeps one certificate for each type of key.
            self.context.wrap_bio = load(files).wrap_bio  # type: ignore[method-assign]
        except ConfigError as error:
            logger.error("Keeping the certificate in use. %s", error)
        else:
            logger.info("Loaded the new certificate")
