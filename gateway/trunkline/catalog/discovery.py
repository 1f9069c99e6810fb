"""What search and code mode have in common with the catalog: a few tools that stand in for the list."""

from abc import abstractmethod
from typing import Any

from trunkline.catalog.view import CatalogView
from trunkline.core.call import Backend
from trunkline.core.caller import Caller

SEARCH_TOOLS, CALL_TOOL, CALL_READ_TOOL, RUN_CODE = "search_tools", "call_tool", "call_read_tool", "run_code"


class DiscoveryBackend(Backend):
    """A backend whose tools find and run the other backends' tools."""

    delegates = True

    @abstractmethod
    def tools_for(self, caller: Caller, view: CatalogView) -> list[dict[str, Any]]:
        """Return the tools of `listing` as they are shown to a caller who has this view."""
