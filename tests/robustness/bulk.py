"""A legacy stdio server that moves many bytes for little CPU. Its argument is its number of tools."""

import re
import sys
from pathlib import Path

_ID = re.compile(rb'"id":(\d+)')
_WORD = re.compile(rb'"(?:method|name)":"([^"]+)"')
_NAMED = [b"small", b"file", b"size", b"hang", b"ask"]
_QUESTION = b'{"message":"Sure?","requestedSchema":{"type":"object","properties":{}}}'


def bulk(tools=0, **settings):
    return {"command": sys.executable, "args": ["-S", __file__, str(tools)], **settings}


def _answer(line):
    words = _WORD.findall(line[:200] + b'"')
    if words[0] == b"initialize":
        info = b'"serverInfo":{"name":"bulk","version":"1"}'
        return b'{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},%b}' % info
    if words[0] == b"tools/list":
        names = [*_NAMED, *(b"t%d" % number for number in range(int(sys.argv[1]) - len(_NAMED)))]
        tool = b'{"name":"%%b","description":"%b","inputSchema":{"type":"object"}}' % (b"word " * 40)
        return b'{"tools":[%b]}' % b",".join(tool % name for name in names)
    if words[-1] == b"file":
        return Path(re.search(rb'"path": ?"([^"]+)"', line[:500])[1].decode()).read_bytes()
    return b'{"content":[{"type":"text","text":"%d"}]}' % len(line)


def _serve():
    out = sys.stdout.buffer
    for line in open(0, "rb", buffering=2**20, closefd=False):  # noqa: SIM115
        head = line[:200]
        if not (found := _ID.search(head)) or b'"method"' not in head or b'"name":"hang"' in head:
            continue
        start = b'{"jsonrpc":"2.0","id":%b,' % found[1]
        if b"server/discover" in head:
            out.write(start + b'"error":{"code":-32601,"message":"No"}}\n')
        elif b'"name":"ask"' in head:
            out.write(start + b'"method":"elicitation/create","params":%b}\n' % _QUESTION)
        else:
            out.writelines((start, b'"result":', _answer(line), b"}\n"))
        out.flush()


if __name__ == "__main__":
    _serve()
