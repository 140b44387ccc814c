"""Rewrite the marked regions of docs/performance.md, and its plots, from the results files."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from benchmarks import revisions, targets
from benchmarks.markdown import table

from . import cells, jobs, models, overview
from .plots import plots
from .sources import Sources

_ROOT = Path(__file__).parents[2]
_REGION = re.compile(r"^<!-- generated: (\S+) -->\n(?:(?!<!--).*\n)*<!-- end -->$", re.MULTILINE)


def _verdicts(*groups: Iterable[targets.Outcome]) -> str:
    """The targets, but for those that the table of losses shows, without what a heading says."""
    rows = [
        {
            "What": re.sub("^DGL: |^Models: |^Loops: | on the CPU", "", outcome.what),
            "Measured": outcome.measured,
            "Target": cells.target(outcome),
            "Cases": outcome.cases.replace(" left out:", ""),
        }
        for group in groups
        for outcome in group
        if outcome.target != targets.NO_SLOWER
    ]
    return table(rows)


_REGIONS: dict[str, Callable[[Sources], str]] = {
    "machines": overview.machines,
    "speed-targets": lambda sources: _verdicts(
        targets.speed(sources.gpu), targets.safety(sources.gpu)
    ),
    "behind-the-means": overview.behind_the_means,
    "large-graphs": models.large_graphs,
    "large-models": models.large_models,
    "small-models": models.small_models,
    "written-targets": lambda sources: _verdicts(targets.written_models(sources.gpu)),
    "written-models": models.written_models,
    "loop-targets": lambda sources: _verdicts(targets.loops(sources.gpu)),
    "loops": models.loops,
    "loops-accuracy": lambda sources: "\n\n".join(
        [_verdicts(targets.loops_accuracy(sources.gpu)), models.loops_accuracy(sources)]
    ),
    "revisions": lambda sources: revisions.table(sources.revisions),
    "operators": jobs.operators,
    "costs": models.costs,
    "overheads": models.overheads,
    "census": models.census,
    "losses": overview.losses,
    "dgl-targets": lambda sources: _verdicts(targets.against_dgl(sources.gpu)),
    "cpu-targets": lambda sources: _verdicts(targets.on_the_cpu(sources.cpu)),
    "cpu-models": models.cpu_models,
    "sampling": jobs.sampling,
    "other-samplers": jobs.other_samplers,
    "sampling-accuracy": jobs.sampling_accuracy,
    "passes": jobs.passes,
}


def filled(page: str, sources: Sources) -> str:
    """Text outside the regions stays as it is."""

    def region(match: re.Match[str]) -> str:
        if match[1] not in _REGIONS:
            raise ValueError(f"unknown region {match[1]!r}; expected one of {', '.join(_REGIONS)}")
        body = re.sub(
            r"(?<=\d)x\b|(?<= )x(?= )", "\N{MULTIPLICATION SIGN}", _REGIONS[match[1]](sources)
        )
        return f"<!-- generated: {match[1]} -->\n\n{body}\n\n<!-- end -->"

    text, count = _REGION.subn(region, page)
    if count != page.count("<!-- generated:"):
        raise ValueError("a region lacks its line <!-- end -->")
    return text


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.page", description=__doc__)
    add = parser.add_argument
    add("--results", type=Path, default=_ROOT / "benchmarks", metavar="FOLDER")
    add("--page", type=Path, default=_ROOT / "docs" / "performance.md", metavar="FILE")
    add("--check", action="store_true", help="write nothing, and fail if something is out of date")
    options = parser.parse_args(argv)
    try:
        sources, before = Sources.read(options.results), options.page.read_text("utf-8")
        after = filled(before, sources)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    stale = [options.page] if after != before else []
    if stale and not options.check:
        options.page.write_text(after, "utf-8")
    for name, plot in plots(sources).items():
        path = options.page.parent / "plots" / name
        if not path.exists() or plot.digest not in path.read_text("utf-8"):
            stale.append(path)
            if not options.check:
                path.parent.mkdir(exist_ok=True)
                plot.draw(path)
    for path in stale:
        print(f"{path} is out of date: run {parser.prog}" if options.check else f"wrote {path}")
    return int(options.check and bool(stale))


if __name__ == "__main__":
    sys.exit(main())
