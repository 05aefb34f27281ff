"""Markdown tables from the rows that the benchmarks record."""

from statistics import geometric_mean


def duration(seconds: float) -> str:
    unit, size = next((u, s) for u, s in [("s", 1), ("ms", 1e-3), ("µs", 0)] if seconds >= s)
    value = seconds / (size or 1e-6)
    return f"{value:.0f} {unit}" if value >= 100 else f"{value:#.3g} {unit}"


def collect_tables(benchmarks: list[dict]) -> dict[str, list[dict]]:
    tables = {}
    for benchmark in benchmarks:
        for title, row in benchmark["extra_info"].get("rows", []):
            tables.setdefault(title, []).append(row)
    return tables


def ratio_columns(rows: list[dict]) -> list[str]:
    return [name for name in rows[0] if any(isinstance(row[name], float) for row in rows)]


def markdown(title: str, rows: list[dict]) -> str:
    columns, ratios = list(rows[0]), ratio_columns(rows)
    lines = [columns, ["--:" if name in ratios else "---" for name in columns]]
    lines += [[_text(row[name]) for name in columns] for row in rows]
    if len(rows) > 1 and any(name.startswith("speed-up") for name in ratios):
        means = [_mean(rows, name) if name in ratios else "" for name in columns[1:]]
        lines.append(["geometric mean", *means])
    return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _text(cell: str | float) -> str:
    return f"{cell:.2f}x" if isinstance(cell, float) else cell


def _mean(rows, name) -> str:
    ratios = [row[name] for row in rows if isinstance(row[name], float)]
    note = f" ({len(ratios)} of {len(rows)})" if len(ratios) < len(rows) else ""
    return _text(geometric_mean(ratios)) + note
