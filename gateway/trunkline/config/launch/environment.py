"""What a child inherits from the gateway's environment."""

import os
from fnmatch import fnmatchcase

# What programs need in order to run at all: path, home, locale, temp, proxy and CA settings.
_BASICS = frozenset({
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TZ", "LANG", "LANGUAGE", "TMPDIR", "TEMP", "TMP",
    "__CF_USER_TEXT_ENCODING", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS",
    "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR",
    "PATHEXT", "SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "APPDATA", "LOCALAPPDATA", "PROGRAMDATA",
    "PROGRAMFILES", "PROGRAMFILES(X86)", "USERPROFILE", "USERNAME", "HOMEDRIVE", "HOMEPATH",
    "PROCESSOR_ARCHITECTURE",
})  # fmt: skip


def is_basic(name: str) -> bool:
    return name.upper() in _BASICS or name.startswith("LC_")


def basics() -> dict[str, str]:
    return {name: os.environ[name] for name in os.environ if is_basic(name)}


def inherited(wanted: bool | tuple[str, ...]) -> dict[str, str]:
    """Return what `inheritEnv` adds to the basics."""
    if not wanted:
        return {}
    # The gateway's own variables carry its key, and values that are meant for one server each.
    names = [name for name in os.environ if not is_basic(name) and not name.startswith("TRUNKLINE_")]
    if wanted is not True:
        names = [name for name in names if any(fnmatchcase(name, glob) for glob in wanted)]
        names += [name for name in wanted if name in os.environ]
    return {name: os.environ[name] for name in names}
