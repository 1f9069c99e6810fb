"""Puts a server's result or error into the caller's terms: exposed URIs and task ids, and their revision."""

from trunkline.protocol.call import Client
from trunkline.protocol.downgrade import downgrade_result
from trunkline.protocol.errors import RpcError
from trunkline.protocol.links import Rewrite, rewrite_key, rewrite_result
from trunkline.protocol.wire import Fields, fields_of, mentions, text_of
from trunkline.upstream.instance import Instance


def present(result: Fields, instance: Instance, client: Client, expose: Rewrite) -> Fields:
    rewrite_result(result, expose)
    downgrade_result(result, instance.revision, client.revision)
    return instance.tasks.expose_related(result, client.user) if "_meta" in result else result


def present_task(result: Fields, instance: Instance, client: Client, *, asked_for: bool) -> Fields:
    """If a tool call has become a task, record whose it is and expose its id."""
    if asked_for and (task := fields_of(result.get("task"))):
        instance.tasks.adopt(task, client)
        result["task"] = instance.tasks.expose(task, client.user)
    elif "taskId" in result and text_of(result.get("resultType")) == "task":
        instance.tasks.adopt(result, client)
        return instance.tasks.expose(result, client.user)
    return result


def present_error(error: RpcError, expose: Rewrite) -> RpcError:
    if not mentions(error.fields.get("data"), b'"uri"'):
        return error
    # A copy, since callers who shared one request also share its error.
    return error.but(data=rewrite_key(error.fields["data"], "uri", expose))
