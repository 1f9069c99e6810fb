"""Puts a server's result or error into the caller's terms: exposed URIs and task ids, and their revision."""

from collections.abc import Iterator
from contextlib import contextmanager

from trunkline.catalog.lookup import failure_text
from trunkline.core.call import Client
from trunkline.protocol.downgrade import downgrade_result
from trunkline.protocol.errors import INTERNAL_ERROR, RpcError, ServerFailure
from trunkline.protocol.links import Rewrite, rewrite_key, rewrite_result
from trunkline.protocol.wire import Fields, fields_of, mentions, text_of
from trunkline.upstream.instance import Instance
from trunkline.upstream.pool import InstancePool


def translate_result(result: Fields, instance: Instance, client: Client, expose: Rewrite) -> Fields:
    rewrite_result(result, expose)
    downgrade_result(result, instance.revision, client.revision)
    return instance.tasks.expose_related(result, client.user) if "_meta" in result else result


def translate_task(result: Fields, instance: Instance, client: Client, *, asked_for: bool) -> Fields:
    """If a tool call has become a task, record whose it is and expose its id."""
    if asked_for and (task := fields_of(result.get("task"))):
        instance.tasks.adopt(task, client)
        result["task"] = instance.tasks.expose(task, client.user)
    elif "taskId" in result and text_of(result.get("resultType")) == "task":
        instance.tasks.adopt(result, client)
        return instance.tasks.expose(result, client.user)
    return result


def translate_error(error: RpcError, expose: Rewrite) -> RpcError:
    if not mentions(error.fields.get("data"), b'"uri"'):
        return error
    # A copy, since callers who shared one request also share its error.
    return error.but(data=rewrite_key(error.fields["data"], "uri", expose))


@contextmanager
def translating_errors(server: InstancePool, expose: Rewrite) -> Iterator[None]:
    """Turn whatever goes wrong with a request to `server` into the error that the caller is to get."""
    try:
        yield
    except ServerFailure as failure:
        raise RpcError(INTERNAL_ERROR, failure_text(server, failure)) from None
    except RpcError as error:
        raise translate_error(error, expose) from None
