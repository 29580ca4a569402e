"""Turns the laps of a race into a Markdown table and an SVG chart."""

import statistics
from typing import NamedTuple

EAGER, COMPILED = "oarlock eager", "oarlock fit"
PADDLE, TORCH, TORCH_COMPILE = RIVALS = "paddle eager", "torch eager", "torch compile"


class Lap(NamedTuple):
    # In seconds.
    step: float
    first: float
    megabytes: float
    # For Oarlock, the shares of the machine's arithmetic and of its memory bandwidth that a step uses.
    arithmetic: float = 0
    bandwidth: float = 0


def lead(laps, ours, rivals):
    """Return how many times as fast as the fastest of `rivals` we are, or None if either side has no lap."""
    theirs = [laps[rival].step for rival in rivals if rival in laps]
    return min(theirs) / laps[ours].step if theirs and ours in laps else None


def _milliseconds(lap):
    return "" if lap is None else f"{lap.step * 1e3:,.0f}" if lap.step >= 0.1 else f"{lap.step * 1e3:.3g}"


def _share(lap):
    return f"{lap.arithmetic:.0%}" if lap.arithmetic >= 0.1 * lap.bandwidth else f"{lap.bandwidth:.0%} of bandwidth"


def table(results):
    heads = "Model", "Eager", "Compiled", "Paddle", "PyTorch", "`torch.compile`", "Lead", "Share of peak", "Memory"
    rows, leads = [heads, ["---"] * len(heads)], []
    for model, laps in results.items():
        times = [_milliseconds(laps.get(runner)) for runner in (EAGER, COMPILED, *RIVALS)]
        pair = lead(laps, EAGER, (PADDLE, TORCH)), lead(laps, COMPILED, RIVALS)
        if None in pair:
            rows.append([f"`{model}`", *times, "", _share(laps[COMPILED]) if COMPILED in laps else "", ""])
            continue
        leads.append(pair)
        leanest = min(laps[rival].megabytes for rival in RIVALS if rival in laps)
        memory = f"{laps[COMPILED].megabytes / leanest:.2f}"
        rows.append([f"`{model}`", *times, "{:.1f}x, {:.1f}x".format(*pair), _share(laps[COMPILED]), memory])
    if leads:
        means = map(statistics.geometric_mean, zip(*leads))
        rows.append(["Geometric mean", *[""] * 5, "{:.2f}x, {:.2f}x".format(*means), "", ""])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


_BARS = ("Oarlock", "#0b6bcb", [COMPILED]), ("PyTorch", "#8c959f", RIVALS[1:]), ("Paddle", "#cbd2d9", [PADDLE])
_WIDTH, _LEFT, _TOP, _BAR, _GROUP = 720, 150, 56, 8, 32


def chart(results):
    """Draw each framework's speed in its fastest mode, as a multiple of the faster rival's."""
    leads = {model: lead(laps, COMPILED, RIVALS) for model, laps in results.items()}
    leads = dict(sorted(((model, x) for model, x in leads.items() if x), key=lambda item: -item[1]))
    scale, height = (_WIDTH - _LEFT - 50) / max([1, *leads.values()]), _TOP + _GROUP * len(leads) + 6
    parts = [
        f'<rect width="{_WIDTH}" height="{height}" fill="white"/>',
        f'<text x="{_LEFT}" y="20" font-weight="bold">Steps a second, with the faster rival as 1</text>',
    ]
    for at, (name, colour, _) in enumerate(_BARS):
        parts.append(f'<rect x="{_LEFT + 90 * at}" y="32" width="10" height="10" fill="{colour}"/>')
        parts.append(f'<text x="{_LEFT + 90 * at + 15}" y="42">{name}</text>')
    for row, (model, ours) in enumerate(leads.items()):
        top = _TOP + _GROUP * row
        parts.append(f'<text x="{_LEFT - 8}" y="{top + 16}" text-anchor="end">{model}</text>')
        parts.append(f'<text x="{_LEFT + ours * scale + 5:.0f}" y="{top + 9}" font-weight="bold">{ours:.1f}x</text>')
        for at, (_, colour, runners) in enumerate(_BARS):
            if behind := lead(results[model], COMPILED, runners):
                size = f'width="{ours / behind * scale:.0f}" height="{_BAR}"'
                parts.append(f'<rect x="{_LEFT}" y="{top + _BAR * at}" {size} fill="{colour}"/>')
    start = f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" font-family="sans-serif"'
    return "\n".join([start + ' font-size="13" fill="#1f2328">', *parts, "</svg>\n"])
