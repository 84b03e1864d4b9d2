"""The benchmark's results as Markdown tables and as a chart."""

from __future__ import annotations

from pathlib import Path

Measures = dict[str, float]
Race = dict[str, Measures]

_SEPARATOR = "|---"


def _cell(measures: Measures | None) -> str:
    if measures is None:
        return ""
    wall = f"{measures['wall']:.{3 if measures['wall'] < 0.2 else 2}f}"
    return f"{wall} / {measures['cpu']:.2f} / {measures['peak'] / 1e6:.0f}"


def _ratio(race: Race, other: str) -> str:
    return f"**{race[other]['wall'] / race['ours']['wall']:.1f}x**" if other in race else ""


def _row(*cells: str) -> str:
    return "| " + " | ".join(cells) + " |"


def _table(header: list[str], rows: list[str]) -> str:
    return "\n".join([_row(*header), _SEPARATOR * len(header) + "|", *rows]) if rows else ""


def race_row(name: str, race: Race) -> str:
    requests = " / ".join(
        f"{race[who]['requests']:.0f}" for who in ("ours", "tuned") if who in race
    )
    return _row(
        name, _cell(race["ours"]), _cell(race.get("tuned")), _ratio(race, "tuned"), requests
    )


def memory_row(name: str, sizes: list[Measures]) -> str:
    growth = f"{sizes[1]['peak'] / sizes[0]['peak'] - 1:+.0%}"
    return _row(name, *(f"{size['peak'] / 1e6:.0f}" for size in sizes), growth)


def tables(races: dict[str, Race], memory: dict[str, list[Measures]]) -> str:
    headline = [
        _row(
            name, _cell(race.get("rust")), _cell(race.get("documented")), _ratio(race, "documented")
        )
        for name, race in races.items()
        if "rust" in race or "documented" in race
    ]
    parts = [
        _table(
            ["Work", "Ours, Python", "PyODPS, tuned", "Ratio", "Requests"],
            [race_row(name, race) for name, race in races.items()],
        ),
        _table(["Work", "Ours, Rust", "PyODPS, as documented", "Ratio to our Python"], headline),
        _table(
            ["Streaming work", "Peak MB, lineitem", "Ten times as much", "Growth"],
            [memory_row(name, sizes) for name, sizes in memory.items()],
        ),
    ]
    return "\n\n".join(part for part in parts if part)


def draw(races: dict[str, Race], path: Path) -> None:
    import matplotlib

    matplotlib.use("agg")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart", "font.size": 9})
    from matplotlib import pyplot

    ratios = {name: race["tuned"]["wall"] / race["ours"]["wall"] for name, race in races.items()}
    figure, axes = pyplot.subplots(figsize=(7, 0.8 + 0.24 * len(ratios)), layout="constrained")
    colours = ["#2563eb" if ratio >= 1 else "#dc2626" for ratio in ratios.values()]
    axes.bar_label(
        axes.barh(list(ratios), list(ratios.values()), color=colours), fmt="%.1fx", padding=3
    )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.01)
    axes.set_xlabel("Speed with default settings, as a multiple of tuned PyODPS")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(
        path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None
    )
