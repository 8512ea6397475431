"""Finds the links of Markdown pages that lead nowhere."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote


def _prose(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def _anchors(page: Path) -> set[str]:
    return {re.sub(r"[^\w -]", "", title).replace(" ", "-").lower() for title in re.findall(r"^#+ (.*)", _prose(page), re.MULTILINE)}


def dead_links(root: Path, pages: Iterable[Path]) -> Iterator[str]:
    """A link is dead if its file or its heading is missing, or if it leaves root."""
    for page in pages:
        for link in re.findall(r'(?:\]\(|^\[[^\]]+\]: |(?:src|href)=")(?!\w+:)([^\s)"]+)', re.sub(r"`.*?`", "", _prose(page)), re.MULTILINE):
            path, _, anchor = unquote(link).partition("#")
            target = (page.parent / path).resolve() if path else page
            if not target.exists() or not target.is_relative_to(root) or anchor and anchor not in _anchors(target):
                yield f"{page.relative_to(root)}: {link}"
