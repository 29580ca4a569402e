"""Small pieces of HTML. Whatever comes from the user's program is escaped here, or by the caller."""

from __future__ import annotations

import linecache
import os
from html import escape

from oarlock.cli.report.sites import Site

_MOST_POINTS = 500


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} µs"


def size(nbytes: int) -> str:
    return f"{nbytes / 2**20:,.1f} MiB" if nbytes >= 2**20 else f"{nbytes / 2**10:.1f} KiB"


def source(site: Site) -> str:
    if not site.file:
        return ""
    text = escape(linecache.getline(site.file, site.line).strip()[:160])
    place = f'<small title="{escape(site.file)}">{escape(os.path.basename(site.file))}:{site.line}</small>'
    return f'{place} <code title="{text}">{text}</code>'


def row(*cells: str, tag: str = "div", style: str = "row") -> str:
    return f'<{tag} class="{style}">' + "".join(f"<span>{cell}</span>" for cell in cells) + f"</{tag}>"


def heading(*cells: str) -> str:
    return row(*cells, style="row head")


def share(part: float, whole: float, longest: float) -> str:
    """Return a percentage, behind a bar that is at its full length for `longest`."""
    return f'<span class="bar" style="width:{5 * part / (longest or 1):.2f}rem"></span>{part / (whole or 1):.1%}'


def memory_chart(with_passes: list[int], without: list[int]) -> str:
    """Draw the bytes that a plan holds from its first kernel to its last."""
    top, lines, legend = max(*with_passes, *without, 1), [], {}
    for style, curve in (("without", without), ("with", with_passes)):
        stride = max(len(curve) // _MOST_POINTS, 1)
        heights = [max(curve[at : at + stride]) for at in range(0, len(curve), stride)]
        last = max(len(heights) - 1, 1)
        points = " ".join(f"{1000 * at / last:.0f},{99 - 97 * y / top:.1f}" for at, y in enumerate(heights))
        lines.append(f'<polyline class="{style}" points="{points}"/>')
        legend[style] = f'<b class="{style}">{size(max(curve))} {style} the passes</b>'
    return (
        f"<p>Memory: beyond its inputs, a run holds at most {legend['with']} that fuse kernels and reuse memory,"
        f' and would hold {legend["without"]}.</p><div class="chart"><small>{size(top)}</small>'
        f'<svg viewBox="0 0 1000 100" preserveAspectRatio="none" role="img" aria-label="Memory">{"".join(lines)}</svg>'
        '<small class="zero">0</small>'
        '<div class="axis"><small>first kernel</small><small>last kernel</small></div></div>'
    )
