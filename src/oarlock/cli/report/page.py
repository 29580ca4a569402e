"""Writes what a witness saw as one HTML page, which has no script and loads nothing."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple

from oarlock.backends.cpu import isa, peak, pool
from oarlock.cli.report.footprint import footprints
from oarlock.cli.report.markup import duration, heading, memory_chart, row, share, source
from oarlock.cli.report.sites import NOWHERE, OPTIMIZER, Site
from oarlock.cli.report.witness import Kernel, Step, Witness, counted

_STEPS_IN_FULL, _LAYERS_IN_SIGHT, _MOST_INCIDENTS = 8, 10, 300
_INCIDENTS = {
    "Capture break": "Reading a value inside a step splits its plan in two. Read it after the step instead.",
    "Recompile": "A step differed from the last one at its line, so it was planned again.",
    "Host call": "These operators have no kernel, so they ran in NumPy and were not fused.",
    "Compile": "A step is planned, and its kernels compiled or read from the cache, when it first runs.",
}


class _Peak(NamedTuple):
    flops: float
    bandwidth: float

    def share(self, kernels: Sequence[Kernel]) -> str:
        """Return the least time that the kernels' arithmetic or memory traffic could take, over what they took."""
        least = sum(k.runs * max(k.sample.flops / self.flops, k.sample.traffic / self.bandwidth) for k in kernels)
        return f"{least / _seconds(kernels):.0%}" if least and _seconds(kernels) else ""


def render(witness: Witness, title: str) -> str:
    best = _Peak(peak.peak_flops(), peak.peak_bandwidth())
    steps = [step for step in (*witness.steps.values(), witness.eager) if step.kernels]
    steps.sort(key=lambda step: -step.seconds)
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">",
        f"<title>{escape(title)}</title><style>{Path(__file__).with_name('page.css').read_text('utf-8')}</style>",
        f"<h1>{escape(title)}</h1><p>On {counted(pool.Pool.threads, 'thread')} with {isa.chosen().name}, this machine",
        f"peaks at {best.flops / 1e9:.0f} GFLOP/s in float32 and {best.bandwidth / 1e9:.0f} GB/s from memory.",
        "<b>Of peak</b> is how near a kernel came to whichever limits it. Data in cache can pass 100%.</p>",
        *_overview(witness, steps, best),
    ]
    for number, step in enumerate(steps[:_STEPS_IN_FULL]):
        parts += _step(number, step, best)
    return "\n".join([*parts, *_incidents(witness)])


def _seconds(kernels: Sequence[Kernel]) -> float:
    return sum(kernel.seconds for kernel in kernels)


def _title(step: Step) -> str:
    """Say what a step does, and to what, so that the plans of one program can be told apart."""
    if step.key is None:
        return "Eager operators"
    uses = [use for kernel in step.kernels.values() for use in kernel.uses]
    has_backward = any(use.name.endswith("_grad") for use in uses)
    has_update = any(use.site.path == OPTIMIZER for use in uses)
    if has_backward:
        kind = "Training step" if has_update else "Gradients"
    elif has_update:
        return "Optimizer step"
    elif not step.operand:
        kind = "Initial values"
    else:
        kind = "Forward pass" if any(use.with_gradients for use in uses) else "Inference"
    return f"{kind}{step.operand and f' on {step.operand}'}{', cut short' * step.is_cut}"


def _overview(witness: Witness, steps: Sequence[Step], best: _Peak) -> Iterator[str]:
    total = sum(step.seconds for step in steps)
    yield heading("What ran", "Source", "In all", "Share", "Of peak") if steps else "<p>No kernel ran on the CPU.</p>"
    for number, step in enumerate(steps[:_STEPS_IN_FULL]):
        runs = f" <small>{counted(step.runs, 'run')}</small>" if step.runs else ""
        times = duration(step.seconds), share(step.seconds, total, steps[0].seconds)
        link = f'<a href="#step{number}">{_title(step)}</a>{runs}'
        yield row(link, source(step.site), *times, best.share(list(step.kernels.values())))
    if rest := steps[_STEPS_IN_FULL:]:
        seconds = sum(step.seconds for step in rest)
        yield row(counted(len(rest), "other plan"), "", duration(seconds), share(seconds, total, steps[0].seconds), "")
    if witness.unlisted_runs:
        yield f"<p>{counted(witness.unlisted_runs, 'run')} of still other plans went untimed.</p>"
    counts: collections.Counter[str] = collections.Counter()
    for incident, tally in witness.incidents.items():
        counts[incident.kind] += tally.count
    links = [f'<a href="#{_anchor(kind)}">{counted(counts[kind], kind.lower())}</a>' for kind in _INCIDENTS]
    yield f'<p class="tally">{", ".join(links)}.</p>'


def _step(number: int, step: Step, best: _Peak) -> Iterator[str]:
    runs = step.runs or 1
    yield f'<h2 id="step{number}">{_title(step)}</h2>'
    if step.key is None:
        yield f"<p>These ran one at a time, in {duration(step.seconds)} all told. Setting up a model does that. If a"
        yield "step's layers are here, <code>oarlock.compile</code> or <code>to_static</code> would fuse them.</p>"
    else:
        plan = f"a plan of {counted(len(step.kernels), 'kernel')}, which ran {counted(runs, 'time')}"
        yield f"<p><b>{duration(step.seconds / runs)} a run</b>, as {plan}. {source(step.site)}</p>"
        yield memory_chart(*footprints(step.key))

    # A fused kernel is listed under the first operator that it computes.
    layers: dict[Site, list[Kernel]] = {}
    kinds: dict[str, list[Kernel]] = {}
    for kernel in step.kernels.values():
        site = kernel.uses[0].site if kernel.uses else NOWHERE
        layers.setdefault(site, []).append(kernel)
        kinds.setdefault(site.kind or "Outside any layer", []).append(kernel)

    def cells(kernels: Sequence[Kernel], longest: float) -> tuple[str, str, str]:
        return duration(_seconds(kernels) / runs), share(_seconds(kernels), step.seconds, longest), best.share(kernels)

    if len(layers) > _LAYERS_IN_SIGHT and len(kinds) > 1:
        yield heading("Kind of layer", "Kernels", "Time", "Share", "Of peak")
        longest = max(map(_seconds, kinds.values()))
        for kind, kernels in sorted(kinds.items(), key=lambda item: -_seconds(item[1]))[:_LAYERS_IN_SIGHT]:
            yield row(escape(kind) + _halves(kernels), f"{len(kernels)}", *cells(kernels, longest))

    yield heading("Layer (open one for its kernels)", "Source", "Time", "Share", "Of peak")
    longest = max(map(_seconds, layers.values()))
    for at, (site, kernels) in enumerate(sorted(layers.items(), key=lambda item: -_seconds(item[1]))):
        if at == _LAYERS_IN_SIGHT:
            yield f"<details><summary>{len(layers) - at} more</summary>"
        name = _layer_name(site, kernels) + _halves(kernels)
        yield "<details>" + row(name, source(site), *cells(kernels, longest), tag="summary")
        for kernel in sorted(kernels, key=lambda kernel: -kernel.seconds):
            operators = escape(" + ".join(dict.fromkeys(use.name for use in kernel.uses))) + _halves([kernel])
            yield row(operators, f"<code>{escape(kernel.sample.kernel)}</code>", *cells([kernel], longest))
        yield "</details>"
    yield "</details>" * (len(layers) > _LAYERS_IN_SIGHT)


def _layer_name(site: Site, kernels: Sequence[Kernel]) -> str:
    """A line that calls operators itself, and not through a layer that has one job, is named by them too."""
    name = escape(f"{site.path} ({site.kind})" if site.path else site.kind)
    if site.is_leaf:
        return name
    operators = sorted({use.name.removesuffix("_grad") for k in kernels for use in k.uses if use.site == site})
    return f"{name}{': ' * bool(name and operators)}{escape(', '.join(operators))}" or "Other work"


def _halves(kernels: Sequence[Kernel]) -> str:
    types = {use.half_type for kernel in kernels for use in kernel.uses} - {""}
    return "".join(f'<span class="half">{name}</span>' for name in sorted(types))


def _anchor(kind: str) -> str:
    return kind.lower().replace(" ", "-")


def _incidents(witness: Witness) -> Iterator[str]:
    for kind, meaning in _INCIDENTS.items():
        found = [(incident, tally) for incident, tally in witness.incidents.items() if incident.kind == kind]
        found.sort(key=lambda item: (-item[1].seconds, -item[1].count))
        yield f'<h2 id="{_anchor(kind)}">{kind}s</h2><p>{meaning if found else "There were none."}</p>'
        if found:
            yield heading("Cause", "Source", "Time", "", "Count")
        for incident, tally in found[:_MOST_INCIDENTS]:
            took = duration(tally.seconds) if tally.seconds else ""
            yield row(escape(incident.cause), source(incident.site), took, "", f"{tally.count}")
        if len(found) > _MOST_INCIDENTS:
            yield f"<p>There were {len(found) - _MOST_INCIDENTS} more, which took less time.</p>"
