"""An MCP client that calls one tool of `sovr mcp`, and says yes to every form.

usage: form-answerer.py TOOL ARGUMENTS
"""

import json
import subprocess
import sys

server = subprocess.Popen(["sovr", "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)


def ask(method, **params):
    send(id=method, method=method, params=params)
    for message in map(json.loads, server.stdout):
        if message.get("method") == "elicitation/create":
            send(id=message["id"], result={"action": "accept", "content": {"approve": True}})
        elif message.get("id") == method:
            return message["result"]


ask(
    "initialize",
    protocolVersion="2025-11-25",
    capabilities={"elicitation": {"form": {}}},
    clientInfo={"name": "shell", "version": "1"},
)
send(method="notifications/initialized")
print(ask("tools/call", name=sys.argv[1], arguments=json.loads(sys.argv[2]))["content"][0]["text"])
server.stdin.close()
server.wait()
