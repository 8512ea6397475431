"""Draws the speeds that gpu.py prints as a bar chart.

Usage: chart.py < bench/results/gpu.txt > docs/speed.svg
"""

import math
import re
import sys

ROW, BAR, LEFT, TOP, UNIT = 30, 11, 110, 56, 200
COLOURS = {"Batch 1": "#4f4bd8", "A large batch": "#0a98a8"}


def read(output: str) -> dict[str, list[float]]:
    """Returns each model's speeds, at batch 1 and then at its large batch."""
    speeds: dict[str, list[float]] = {}
    for model, speed in re.findall(r"^(\w+):\d+ +\S+ +\S+ +([\d.]+) ", output, re.MULTILINE):
        speeds.setdefault(model, []).append(float(speed))
    return speeds


def draw(speeds: dict[str, list[float]]) -> str:
    halves = math.ceil(2 * max(map(max, speeds.values())))
    width, bottom = LEFT + halves * UNIT // 2 + 30, TOP + ROW * len(speeds)
    parts = [f'<rect width="{width}" height="{bottom + 28}" rx="8" fill="#fff"/>',
             '<text x="16" y="24" font-size="14" font-weight="600">Speed against compiled PyTorch</text>']
    for i, (label, colour) in enumerate(COLOURS.items()):
        x = width - 220 + 90 * i
        parts.append(f'<rect x="{x}" y="14" width="{BAR}" height="{BAR}" fill="{colour}"/><text x="{x + 16}" y="24">{label}</text>')
    for half in range(halves + 1):
        x = LEFT + half * UNIT // 2
        parts.append(f'<path d="M{x} {TOP - 8}V{bottom}" stroke="{"#1b1b24" if half == 2 else "#e2e2ea"}"/>')
        parts.append(f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{half / 2:g} ×</text>')
    for row, (model, pair) in enumerate(speeds.items()):
        parts.append(f'<text x="{LEFT - 10}" y="{TOP + ROW * row + BAR + 4}" text-anchor="end">{model}</text>')
        for i, (speed, colour) in enumerate(zip(pair, COLOURS.values(), strict=True)):
            y, length = TOP + ROW * row + (BAR + 1) * i, round(speed * UNIT)
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{length}" height="{BAR}" fill="{colour}"/>')
            parts.append(f'<text x="{LEFT + length + 4}" y="{y + BAR - 2}" font-size="10">{speed:.2f}</text>')
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 28}" font-family="sans-serif" font-size="12">'
    return "\n".join([opening, *parts, "</svg>"])


if __name__ == "__main__":
    print(draw(read(sys.stdin.read())))
