"""Prints a server's warnings and faults with their advice. After a lost connection the client resumes by itself."""

import contextlib

import tensord

with contextlib.suppress(KeyboardInterrupt):
    for event in tensord.connect().events(severity="warning"):
        print(f"{event['type']}: {event['message']}", event["data"].get("action", ""), flush=True)
