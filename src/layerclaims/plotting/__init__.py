"""Figures from plain arrays, which notebooks and the report share.

- `charts` has the common style, the pieces that are drawn on one pair of axes, and the SVG export.
- `figures` assembles those pieces into whole figures, such as a set of heat maps.
- `displays` has `Chart` and `Table`, in which a study hands a figure or a table to the report.
- `plotted_points` lists the numbers that a figure shows, for `figures.csv`.

matplotlib is slow to import, so no module here imports it until a figure is drawn.
"""
