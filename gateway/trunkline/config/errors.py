"""The one error that a config can cause."""


class ConfigError(Exception):
    """Its text is for the person who wrote the config: the file, the key and the remedy, and no secret."""
