"""Draw docs/speed.svg, the README's chart, from the ratios in docs/benchmarks.md."""

from pathlib import Path

RATIOS = {
    "Ultralytics detection: loading, with no cache": 2.5,
    "Ultralytics detection: all loading of ten epochs": 4.0,
    "Ultralytics segmentation: the same": 7.5,
    "LibreYOLO YOLO9: the same": 7.4,
    "YOLO11n on an H100: training in a loop of your own": 4.8,
}
LEFT, PER_TIME, ROW = 350, 44, 28  # pixels

parts = ['<text x="12" y="22" font-weight="bold">Times the stock loader\'s speed, on two cores</text>']
for number, (case, ratio) in enumerate(RATIOS.items()):
    top = 36 + number * ROW
    parts += [
        f'<text x="{LEFT - 8}" y="{top + 15}" text-anchor="end">{case}</text>',
        f'<rect x="{LEFT}" y="{top}" width="{ratio * PER_TIME:.0f}" height="20" fill="#2563a8"/>',
        f'<rect x="{LEFT}" y="{top}" width="{PER_TIME}" height="20" fill="#9aa4b2"/>',
        f'<text x="{LEFT + ratio * PER_TIME + 6:.0f}" y="{top + 15}" font-weight="bold">{ratio}</text>',
    ]
parts.append(f'<text x="{LEFT + 6}" y="51">stock</text>')
size = f'width="750" height="{44 + len(RATIOS) * ROW}"'
font = 'font-family="sans-serif" font-size="13"'
svg = [
    f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>',
    f'<rect {size} fill="#fff"/>',
]
(Path(__file__).parents[1] / "docs/speed.svg").write_text("\n".join([*svg, *parts, "</svg>\n"]))
