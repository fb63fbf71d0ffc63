"""A field's curves as SVG. The page styles them, and adds the alerts, the marks and the cursor."""

from xml.etree import ElementTree

import pygal

from cellvigil.web.opened import Json

CHARTS = {
    "cells": ("live", "dead"),
    "events": ("divisions", "deaths"),
    "confluence": ("confluence",),
    "wound": ("open_fraction",),
    "myotube": ("differentiated_fraction",),
}
_HEIGHT_PX = 170


def chart_svg(curves: Json, name: str, width_px: int) -> bytes:
    hours = [time_s / 3600 for time_s in curves["time_s"]]
    chart = pygal.XY(
        width=width_px,
        height=_HEIGHT_PX,
        margin=12,
        css=[],
        js=[],
        show_dots=False,
        show_legend=False,
        min_scale=2,
        max_scale=6,
        x_value_formatter="{:g} h".format,
        value_formatter="{:g}".format,
    )
    # The first series runs along the axis from the first frame to the last, which tells the page the scale.
    chart.add("span", [(hours[0], 0), (hours[-1] + 1e-6, 0)])
    step = max(1, len(hours) // width_px)
    for series in curves["charts"].get(name, ()):
        chart.add(
            series, [point for point in zip(hours, curves[series], strict=True) if point[1] is not None][::-step][::-1]
        )
    drawing = ElementTree.fromstring(chart.render())
    for definitions in drawing.findall("{*}defs"):  # the page's policy forbids their scripts and styles
        drawing.remove(definitions)
    for element in drawing.iter():
        element.attrib.pop("style", None)
    svg: bytes = ElementTree.tostring(drawing)
    return svg
