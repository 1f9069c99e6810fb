"""The web console. Nothing more of it is loaded until a browser asks."""


def is_console_path(path: str) -> bool:
    return path in ("/", "/status.json") or path.startswith(("/page/", "/console/"))
