"""`trunkline serve`."""

import argparse
import logging
import os

from trunkline.app import loop
from trunkline.app.serve import serve
from trunkline.catalog.endpoints import narrow_to_toolset
from trunkline.config.clients.records import CLIENT_VARIABLE, joined_client
from trunkline.config.errors import ConfigError
from trunkline.config.load import load_config
from trunkline.observe.history import History
from trunkline.observe.log import logger, start_logging


def run(args: argparse.Namespace) -> int:
    start_logging(args.log_level, as_json=args.log_format == "json")
    logger.addHandler(history := History())
    try:
        if client := joined_client(args.config):
            # A reload knows only the config's path.
            os.environ[CLIENT_VARIABLE] = client
        loop.run(serve(narrow_to_toolset(load_config(args.config), args.toolset), args.http, history))
    except ConfigError as error:
        # A client seldom shows why its server did not start.
        history.handle(logging.makeLogRecord({"msg": f"Cannot serve: {error}", "levelname": "ERROR"}))
        raise
    return 0
