"""Renders templates with Python's jinja2, set up as transformers does.

Reads {"templates": [source], "variables": [object]}, and writes for each template a text for each set of variables, or null where it fails.
"""

import json
import sys
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.sandbox


def raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def tojson(value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


class Generation(jinja2.ext.Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(["name:endgeneration"], drop_needle=True))


ENVIRONMENT = jinja2.sandbox.ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=[Generation, jinja2.ext.loopcontrols])
ENVIRONMENT.filters["tojson"] = tojson
ENVIRONMENT.globals.update(raise_exception=raise_exception, strftime_now=lambda layout: f"<{layout}>")


def attempt(work: Any) -> Any:
    try:
        return work()
    except Exception:
        return None


def render(source: str, sets: list[dict[str, Any]]) -> list[str | None]:
    template = attempt(lambda: ENVIRONMENT.from_string(source))
    return [attempt(lambda variables=variables: template.render(variables)) for variables in sets]


if __name__ == "__main__":
    given = json.load(sys.stdin)
    json.dump([render(source, given["variables"]) for source in given["templates"]], sys.stdout)
