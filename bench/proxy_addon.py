"""A mitmproxy add-on that swaps one placeholder for its key. It neither scrubs nor audits."""

import os
from typing import Any

PLACEHOLDER = f"Bearer {os.environ['PLACEHOLDER']}"
REAL = f"Bearer {os.environ['SECRET']}"
SMALL = 1 << 16


def requestheaders(flow: Any) -> None:
    if flow.request.headers.get("Authorization") == PLACEHOLDER:
        flow.request.headers["Authorization"] = REAL


def responseheaders(flow: Any) -> None:
    # mitmproxy passes a small reply sooner whole than as a stream.
    length = flow.response.headers.get("Content-Length")
    flow.response.stream = length is None or int(length) > SMALL
