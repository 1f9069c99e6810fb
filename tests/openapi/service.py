"""A REST service on FastAPI, which writes its own description and parses requests in its own way."""

import socket
import threading
from contextlib import contextmanager
from typing import Annotated

import uvicorn
from fastapi import Body, Cookie, FastAPI, Form, Header, HTTPException, Query, Request, Response, UploadFile
from pydantic import BaseModel

PNG = b"\x89PNG\r\n\x1a\n\0"


class Order(BaseModel):
    item: str
    count: int = 1
    parts: list["Order"] = []


def make_app():
    app = FastAPI(generate_unique_id_function=lambda route: route.name)
    app.state.requests = []

    @app.middleware("http")
    async def record(request: Request, forward):
        target = request.scope["raw_path"] + b"?" * bool(request.url.query) + request.scope["query_string"]
        app.state.requests.append((request.method, target.decode(), dict(request.headers)))
        return await forward(request)

    @app.get("/orders/export")
    def export_orders():
        return "everything"

    @app.get("/orders/{id}")
    def get_order(
        id: str,
        tags: Annotated[list[str] | None, Query()] = None,
        full: bool = False,
        x_trace: Annotated[str | None, Header()] = None,
        x_key: Annotated[str | None, Header()] = None,
        theme: Annotated[str | None, Cookie()] = None,
    ):
        """Read one order."""
        if id == "missing":
            raise HTTPException(404, "No such order")
        if id.startswith("broken"):
            raise HTTPException(500, f"Cannot read {id}")
        if id == "busy":
            raise HTTPException(429, "Slow down", {"Retry-After": "600"})
        return {"id": id, "tags": tags, "full": full, "trace": x_trace, "key": x_key, "theme": theme}

    @app.get("/orders/{id}/secrets")
    def get_secrets(id: str):
        return "secret"

    @app.put("/orders/{item}")
    def put_order(item: str, order: Order):
        return {"path": item, "order": order}

    @app.delete("/orders/{id}", status_code=204)
    def delete_order(id: str):
        pass

    @app.head("/orders")
    def probe():
        return Response(headers={"Content-Length": "500"})

    @app.post("/sum")
    def add_up(numbers: Annotated[list[int], Body()]):
        return sum(numbers)

    @app.post("/sign")
    def sign(name: Annotated[str, Form()], roles: Annotated[list[str], Form()]):
        return {"name": name, "roles": roles}

    @app.post("/upload")
    async def upload(file: UploadFile, note: Annotated[str, Form()]):
        return {"bytes": list(await file.read()), "note": note}

    @app.post("/attach")
    async def attach(file: UploadFile | None = None, more: list[UploadFile] | None = None):
        return [list(await each.read()) for each in (file, *more)]

    @app.post("/name")
    def name_file(file: UploadFile):
        return [file.filename, file.content_type, file.size]

    @app.get("/pages/{number}", responses={200: {"headers": {"Link": {}, "ETag": {}, "Set-Cookie": {}}}})
    def get_page(number: int, response: Response):
        response.headers.update({"Link": f'</pages/{number + 1}>; rel="next"', "Set-Cookie": "a=b"})
        response.headers.append("Link", '</pages/9>; rel="last"')
        return [number]

    @app.put("/picture", openapi_extra={"requestBody": {"content": {"image/*": {}}}})
    def put_picture(content_type: Annotated[str, Header()]):
        return content_type

    @app.get("/logo")
    def logo():
        return Response(PNG, media_type="image/png")

    @app.get("/respond")
    def respond(status: int = 200, name: str = "X-None", value: str = "", type: str = "text/plain"):
        return Response(PNG if "png" in type else b"<svg/>", status, {name: value, "Content-Type": type})

    @app.api_route("/any/{rest:path}", methods=["GET", "POST"], include_in_schema=False)
    async def anything(request: Request):
        return (await request.body()).decode()

    return app


@contextmanager
def serving(app=None):
    """Give the app, with its address in `state.url` and what it was sent in `state.requests`."""
    app = app or make_app()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        app.state.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, loop="asyncio", lifespan="off"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield app
        finally:
            server.should_exit = True
            thread.join()
