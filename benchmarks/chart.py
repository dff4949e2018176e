"""The comparison as bars. As a script, it draws docs/speed.svg from the tables in the docs."""

from __future__ import annotations

from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
COLOURS = ["#1f6feb", "#8c959f", "#d4a72c", "#57ab5a", "#bf8700"]

Milliseconds = dict[str, dict[str, float]]  # by workload and variant, ours first


def draw(panels: dict[str, Milliseconds], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure = Figure((4.6 * len(panels), 3), layout="constrained")
    for axes, (title, times) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items()
    ):
        labels = list(dict.fromkeys(label for row in times.values() for label in row))
        width = 0.84 / len(labels)
        for i, (label, colour) in enumerate(zip(labels, COLOURS)):
            rows = [(x, row) for x, row in enumerate(times.values()) if label in row]
            places = [x + (i + 0.5) * width - 0.42 for x, _ in rows]
            heights = [row[label] / next(iter(row.values())) for _, row in rows]
            bars = axes.bar(places, heights, width, color=colour, label=label)
            axes.bar_label(bars, fmt="%.1f", fontsize=7)
        axes.set_xticks(range(len(times)), list(times))
        axes.set(title=title, ylabel="time of a step, over ours")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False
    )
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def documented(device: str) -> Milliseconds:
    page = (DOCS / "benchmarks.md").read_text(encoding="utf-8")
    section = page.split(f"## Compiled on the {device}")[1].split("\n## ")[0]
    lines = [line for line in section.splitlines() if line.startswith("| ")]
    head, *rows = ([cell.strip(" `") for cell in line.split("|")[1:6]] for line in lines)
    return {workload: dict(zip(head[1:], map(float, times))) for workload, *times in rows}


if __name__ == "__main__":
    draw({device: documented(device) for device in ("CPU", "GPU")}, DOCS / "speed.svg")
