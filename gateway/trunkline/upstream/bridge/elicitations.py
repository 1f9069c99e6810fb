"""The ids of a legacy server's URL elicitations, and who was sent to each page."""

from trunkline.core.call import Client
from trunkline.protocol.errors import RpcError
from trunkline.protocol.wire import Fields, fields_of, items_of, text_of
from trunkline.util.bounded import BoundedDict

_REMEMBERED = 1000


class Elicitations:
    """Makes elicitation ids unique across servers, and remembers who got each."""

    def __init__(self, tag: str) -> None:
        # Two servers may well choose the same id.
        self.retag(tag)
        self._clients: BoundedDict[str, Client] = BoundedDict(_REMEMBERED)

    def retag(self, tag: str) -> None:
        self._start = f"{tag}+" if tag else ""

    def expose(self, params: Fields, client: Client) -> Fields:
        """Return a question as the client is to see it, and remember them for the notice of its end."""
        id = text_of(params.get("elicitationId"))
        if id is None:
            return params
        self._clients[id] = client.to_remember()
        return {**params, "elicitationId": self._start + id}

    def expose_error(self, error: RpcError, client: Client) -> RpcError:
        """Do the same for the error that says "visit these pages, then call again"."""
        data = fields_of(error.fields.get("data"))
        pages = [self.expose(fields_of(page), client) for page in items_of(data.get("elicitations"))]
        return error.but(data={**data, "elicitations": pages}) if pages else error

    def completed(self, params: Fields) -> tuple[Client | None, Fields]:
        """Return who is to hear that a visit is over, and the notice for them."""
        id = text_of(params.get("elicitationId")) or ""
        return self._clients.pop(id, None), {**params, "elicitationId": self._start + id}
