"""The comparison as bars. As a script, it draws docs/speed.svg from the tables in the docs."""

from __future__ import annotations

from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
COLOURS = ["#1f6feb", "#8c959f", "#d4a72c", "#57ab5a", "#8250df"]
SECTIONS = (
    "Compiled on the CPU",
    "Small versions on the CPU",
    "Compiled on the GPU",
    "Large models on the GPU",
)

Milliseconds = dict[str, dict[str, float]]  # by workload and variant, ours first


def draw(panels: dict[str, Milliseconds], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure = Figure((8, 0.4 + 2 * len(panels)), layout="constrained")
    everyone = (label for times in panels.values() for row in times.values() for label in row)
    colours = dict(zip(dict.fromkeys(everyone), COLOURS))
    for axes, (title, times) in zip(
        figure.subplots(len(panels), squeeze=False).flat, panels.items()
    ):
        labels = list(dict.fromkeys(label for row in times.values() for label in row))
        width = 0.84 / len(labels)
        for i, label in enumerate(labels):
            rows = [(x, row) for x, row in enumerate(times.values()) if label in row]
            places = [x + (i + 0.5) * width - 0.42 for x, _ in rows]
            heights = [row[label] / next(iter(row.values())) for _, row in rows]
            bars = axes.bar(places, heights, width, color=colours[label], label=label)
            axes.bar_label(bars, fmt="%.1f", fontsize=7)
        axes.set_xticks(range(len(times)), list(times))
        axes.set(title=title, ylabel="time of a step, over ours")
        axes.spines[["top", "right"]].set_visible(False)
    keys = [Patch(color=colour, label=label) for label, colour in colours.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def documented(title: str) -> Milliseconds:
    """Read the times in a section's table, which stand before its bold ratio."""
    page = (DOCS / "benchmarks.md").read_text(encoding="utf-8")
    section = page.split(f"## {title}")[1].split("\n## ")[0]
    lines = [line for line in section.splitlines() if line.startswith("| ")]
    head, *rows = (line.split(" | **")[0][2:].replace("`", "").split(" | ") for line in lines)
    return {workload: dict(zip(head[1:], map(float, times))) for workload, *times in rows}


if __name__ == "__main__":
    draw({title: documented(title) for title in SECTIONS}, DOCS / "speed.svg")
