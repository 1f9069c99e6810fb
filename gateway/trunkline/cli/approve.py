"""`trunkline approve`."""

import argparse
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from trunkline.app import loop
from trunkline.catalog.changes.definitions import ToolChange
from trunkline.catalog.changes.records import approve, changes_of
from trunkline.cli.audit_lines import record_action
from trunkline.cli.output import agrees, complain, count
from trunkline.config.errors import ConfigError
from trunkline.config.load import chosen_config, load_chosen
from trunkline.config.models import Config
from trunkline.core.store.database import StoreUnavailable
from trunkline.core.store.store import Store, open_store
from trunkline.observe.log import visible

T = TypeVar("T")

_EARLIER_SHOWN = 20


def run(args: argparse.Namespace) -> int:
    config = load_chosen(chosen_config(args.config))
    if args.server is not None and args.server not in config.servers:
        raise ConfigError(f"there is no server {args.server!r}. Choose from: {', '.join(config.servers)}.")
    try:
        return _show_and_approve(config, args.server, args.yes)
    except StoreUnavailable as error:
        complain(str(error))
        return 1


def _show_and_approve(config: Config, server: str | None, yes: bool) -> int:
    changes = _with_store(config, lambda store: changes_of(store, config, server))
    waiting = [change for change in changes if change.withheld]
    earlier = sorted((each for each in changes if not each.withheld), key=lambda change: change.time)
    _show("Recorded, and not withheld:", earlier[-_EARLIER_SHOWN:])
    _show("Withheld until approved:", waiting)
    if not waiting:
        print("Nothing waits for approval.")
        return 0
    if not agrees(f"Approve {count(len(waiting), 'change')}?", yes):
        print("Nothing was approved.")
        return 1
    done = 0
    for name in dict.fromkeys(change.server for change in waiting):
        ids = {change.id for change in waiting if change.server == name}
        if approved := _with_store(config, partial(approve, config=config, ids=ids)):
            record_action(config, "server/approve", name)
        done += approved
    print(f"Approved {count(done, 'change')}.")
    if done < len(waiting):
        complain("some have changed again since they were shown. Run the command again.")
    return int(done < len(waiting))


def _with_store(config: Config, work: Callable[[Store], Awaitable[T]]) -> T:
    async def main() -> T:
        async with open_store(config) as store:
            return await work(store)

    return loop.run(main())


def _show(heading: str, changes: list[ToolChange]) -> None:
    if changes:
        print(heading)
    for change in changes:
        whose = f"{change.server}, for {change.user}" if change.user else change.server
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(change.time))
        print(visible(f"  {when} {whose}: {change.summary}"))
        for each in change.differences if change.kind in ("added", "changed") else ():
            for sign, text in (("-", each.before), ("+", each.after)):
                if text is not None:
                    print(visible(f"      {sign} {each.path}: {text}"))
    if changes:
        print()
