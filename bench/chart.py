"""The README's chart."""

BARS = {
    "AsyncClient, 256 tasks": ("Sluicegate on etcd (durable)", "#0969da"),
    "Lua, saving nothing, 256 tasks": ("One Lua call, Redis saving nothing", "#8c959f"),
    "Lua, appendfsync always, 256 tasks": ("One Lua call, Redis durable", "#8c959f"),
    "limits, 256 tasks": ("limits, Redis saving nothing", "#8c959f"),
}
TITLE = "Decisions a second: 256 asyncio tasks, one quota with two limits"


def draw(rates):
    scale = 380 / max(rates[name] for name in BARS)
    parts = [f'<text x="16" y="28" font-weight="bold">{TITLE}</text>']
    for row, (name, (label, colour)) in enumerate(BARS.items()):
        y, width = 48 + 32 * row, rates[name] * scale
        parts += [
            f'<text x="256" y="{y + 16}" text-anchor="end">{label}</text>',
            f'<rect x="266" y="{y}" width="{width:.0f}" height="22" fill="{colour}"/>',
            f'<text x="{274 + width:.0f}" y="{y + 16}">{round(rates[name], -2):,.0f}</text>',
        ]
    return "\n".join(
        [
            '<svg xmlns="http://www.w3.org/2000/svg" width="730" height="184" '
            'font-family="sans-serif" font-size="13">',
            '<rect width="730" height="184" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
