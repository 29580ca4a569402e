"""Writes what a witness saw as one HTML page, which has no script and loads nothing."""

from __future__ import annotations

import linecache
import os
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from oarlock.backends.cpu import isa, peak, pool
from oarlock.cli.report.footprint import footprints
from oarlock.cli.report.sites import Site
from oarlock.cli.report.witness import Kernel, Step, Witness, counted

_STEPS_IN_FULL, _LAYERS_IN_SIGHT, _MOST_INCIDENTS = 6, 12, 300


def render(witness: Witness, title: str) -> str:
    flops, bandwidth = peak.peak_flops(), peak.peak_bandwidth()
    steps = sorted(
        [step for step in (*witness.steps.values(), witness.eager) if step.kernels], key=lambda step: -step.seconds
    )
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">",
        f"<title>{escape(title)}</title><style>{Path(__file__).with_name('page.css').read_text('utf-8')}</style>",
        f"<h1>{escape(title)}</h1><p>{counted(pool.Pool.threads, 'thread')} with {isa.chosen().name}.",
        f"Peak: {flops / 1e9:.0f} GFLOP/s, and {bandwidth / 1e9:.0f} GB/s from memory,",
        "which a loop can pass when its data are in cache.</p>",
    ]
    for step in steps[:_STEPS_IN_FULL]:
        parts += _step(step, flops, bandwidth)
    rest = steps[_STEPS_IN_FULL:]
    if not steps:
        parts.append("<p>The program ran no kernel on the CPU back end.</p>")
    if rest or witness.unlisted_runs:
        parts.append(
            f"<h2>Other plans</h2><p>{len(rest)} more took {_time(sum(step.seconds for step in rest))} in all."
        )
        parts.append(
            f" {witness.unlisted_runs} runs of still others were not timed.</p>" if witness.unlisted_runs else "</p>"
        )
    return "\n".join([*parts, *_incidents(witness)])


def _time(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} µs"


def _size(nbytes: int) -> str:
    return f"{nbytes / 2**20:,.1f} MiB" if nbytes >= 2**20 else f"{nbytes / 2**10:.1f} KiB"


def _source(site: Site) -> str:
    if not site.file:
        return ""
    text = linecache.getline(site.file, site.line).strip()[:160]
    return f"<small>{escape(os.path.basename(site.file))}:{site.line}</small> <code>{escape(text)}</code>"


def _row(*cells: str, tag: str = "div", style: str = "row") -> str:
    return f'<{tag} class="{style}">' + "".join(f"<span>{cell}</span>" for cell in cells) + f"</{tag}>"


def _step(step: Step, flops: float, bandwidth: float) -> Iterator[str]:
    runs, total = step.runs or 1, step.seconds
    if step.key is None:
        yield f"<h2>Eager operators: {_time(total)} in all</h2>"
        yield "<p>These ran one at a time. <code>oarlock.compile</code> or <code>to_static</code> would fuse them.</p>"
    else:
        times = f"{_time(total / runs)} a run, {counted(runs, 'run')}"
        yield f"<h2>A plan of {counted(len(step.kernels), 'kernel')}: {times}</h2>"
        yield f"<p>{_source(step.site)}</p>"
        yield _memory_chart(*footprints(step.key))

    def cells(kernels: Sequence[Kernel]) -> tuple[str, str, str]:
        seconds = sum(kernel.seconds for kernel in kernels)
        ideal = sum(k.runs * max(k.sample.flops / flops, k.sample.traffic / bandwidth) for k in kernels)
        return (
            _time(seconds / runs),
            f'<span class="bar" style="width:{5 * seconds / longest:.2f}rem"></span>{seconds / total:.1%}',
            f"{ideal / seconds:.0%}" if ideal else "",
        )

    # A fused kernel is listed under the first operator that it computes.
    layers: dict[Site, list[Kernel]] = {}
    for kernel in step.kernels.values():
        layers.setdefault(kernel.uses[0].site if kernel.uses else Site("", "", 0), []).append(kernel)
    yield _row("Layer", "Source", "Time", "Share", "Of peak", style="row head")
    ordered = sorted(layers.items(), key=lambda item: -sum(kernel.seconds for kernel in item[1]))
    longest = sum(kernel.seconds for kernel in ordered[0][1])
    for at, (site, kernels) in enumerate(ordered):
        if at == _LAYERS_IN_SIGHT:
            yield f"<details><summary>{len(ordered) - at} more</summary>"
        name = site.layer or _forward_operators(kernels) or "Other work"
        yield "<details>" + _row(escape(name) + _halves(kernels), _source(site), *cells(kernels), tag="summary")
        for kernel in sorted(kernels, key=lambda kernel: -kernel.seconds):
            operators = " + ".join(dict.fromkeys(use.name for use in kernel.uses))
            yield _row(
                escape(operators) + _halves([kernel]), f"<code>{escape(kernel.sample.kernel)}</code>", *cells([kernel])
            )
        yield "</details>"
    yield "</details>" * (len(ordered) > _LAYERS_IN_SIGHT)


def _forward_operators(kernels: Sequence[Kernel]) -> str:
    """Name a line that is in no layer by the operators that it calls."""
    return ", ".join(sorted({kernel.uses[0].name.removesuffix("_grad") for kernel in kernels if kernel.uses}))


def _halves(kernels: Sequence[Kernel]) -> str:
    types = {use.half_type for kernel in kernels for use in kernel.uses} - {""}
    return "".join(f'<span class="half">{name}</span>' for name in sorted(types))


def _memory_chart(with_passes: list[int], without: list[int]) -> str:
    top, lines, legend = max(*with_passes, *without, 1), [], []
    for style, curve in (("with", with_passes), ("without", without)):
        stride = max(len(curve) // 500, 1)
        heights = [max(curve[at : at + stride]) for at in range(0, len(curve), stride)]
        points = " ".join(
            f"{1000 * at / max(len(heights) - 1, 1):.0f},{99 - 97 * y / top:.1f}" for at, y in enumerate(heights)
        )
        lines.append(f'<polyline class="{style}" points="{points}"/>')
        legend.append(f'<span class="{style}">{_size(max(curve))} {style} the passes</span>')
    chart = (
        f'<svg viewBox="0 0 1000 100" preserveAspectRatio="none" role="img" aria-label="Memory">{"".join(lines)}</svg>'
    )
    return f"{chart}<p>Memory over one run, beyond its inputs. At most: {', '.join(legend)}.</p>"


def _incidents(witness: Witness) -> Iterator[str]:
    yield "<h2>Compiles, capture breaks and host calls</h2>"
    ordered = sorted(witness.incidents.items(), key=lambda item: -item[1][1])
    yield (
        _row("What and why", "Source", "Time", "", "Count", style="row head") if ordered else "<p>There were none.</p>"
    )
    for (kind, site, cause), (count, seconds) in ordered[:_MOST_INCIDENTS]:
        yield _row(f"<b>{kind}:</b> {escape(cause)}", _source(site), _time(seconds) if seconds else "", "", f"{count}")
    if len(ordered) > _MOST_INCIDENTS:
        yield f"<p>There were {len(ordered) - _MOST_INCIDENTS} more, which took less time.</p>"
