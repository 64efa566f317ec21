"""Fixtures that show which routes did the work."""

import pytest

from mcscore._sums.routes import line, lines, planner, small


@pytest.fixture
def routes(monkeypatch):
    """List each route that ran, with the number of answers that it gave and did not hand back.

    Exact passes, and those with no noise and no s, such as a linear tilt's total, are left out.
    """
    events, answer = [], small._answer

    def recorded(run):
        def wrapper(route):
            out, back = run(route)
            if not route.request.exact and route.queries.curvature.any():
                events.append((route.name, len(out.ess) - len(back)))
            return out, back

        return wrapper

    def at_once(*arguments):
        out = answer(*arguments)
        events.append(("small", 0 if out is None else len(out)))
        return out

    runs = {kind: kind.run for kinds in planner.METHODS.values() for kind in kinds}
    for kind, run in runs.items():
        monkeypatch.setattr(kind, "run", recorded(run), raising=False)
    monkeypatch.setattr(small, "_answer", at_once)
    return events


@pytest.fixture
def short_lines(monkeypatch):
    """Look for lines even in sweeps as short as a test's."""
    monkeypatch.setattr(lines, "_SHORTEST_NS", 0)
    monkeypatch.setattr(lines, "_SHARP", float("inf"))
    monkeypatch.setattr(line, "_BEGINNING_NS", 0)
