"""Prints a server's warnings and faults with their advice, and resumes after a lost connection.

It needs the websockets package, version 15 or later.
"""

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect


def events(url: str, headers: dict[str, str]) -> Iterator[dict[str, Any]]:
    resume = ""
    while True:
        try:
            with connect(url + resume, additional_headers=headers, proxy=None) as socket:
                for message in socket:
                    event = json.loads(message)
                    # A hello's seq lies beyond the events that are about to be replayed.
                    if event["type"] != "hello" or not resume:
                        resume = f"&after={event['seq']}"
                    yield event
        except (OSError, ConnectionClosed) as error:
            print(f"reconnecting: {error}", file=sys.stderr)
        time.sleep(1)


def main() -> None:
    server = os.environ.get("TENSORD_URL", "http://127.0.0.1:8000").replace("http", "ws", 1)
    headers = {"Authorization": f"Bearer {key}"} if (key := os.environ.get("TENSORD_API_KEY")) else {}
    for event in events(f"{server}/v1/events?severity=warning", headers):
        print(f"{event['type']}: {event['message']}", event["data"].get("action", ""), flush=True)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
