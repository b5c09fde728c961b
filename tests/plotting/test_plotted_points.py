"""The numbers that are read from each kind of figure, for `figures.csv`."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from layerclaims import Estimate
from layerclaims.methods.circuits.figures import graph
from layerclaims.methods.generation.figures import by_condition
from layerclaims.plotting import figures
from layerclaims.plotting.plotted_points import plotted_points


@pytest.fixture
def axes():
    return Figure().subplots()


def rows_of(figure):
    """List each point's series, x and y."""
    return [(point.series, point.x, point.y) for point in plotted_points(figure)]


# Heat maps


def test_a_heat_map_lists_its_defined_cells_and_not_its_colour_bar():
    labels = {"block": [4, 8], "place": ["subject", "last"]}
    grid = Estimate([[0.5, -1.0], [np.nan, 2.0]], axes=labels)
    assert plotted_points(figures.heatmaps({"gpt2": grid}, "Effect")) == [
        ("gpt2; Block", "4", "subject", 0.5, None, None),
        ("gpt2; Block", "4", "last", -1.0, None, None),
        ("gpt2; Block", "8", "last", 2.0, None, None),
    ]


def test_a_cell_keeps_its_labels_where_there_is_no_room_for_a_tick():
    values = np.full((40, 30), np.nan)
    values[7, 11] = 0.25
    grid = Estimate(values, axes={"block": range(10, 50), "head": range(100, 130)})
    figure = figures.heatmaps({"": grid}, "Effect")
    assert [tick.get_text() for tick in figure.axes[0].get_yticklabels()[:3]] == ["10", "13", "16"]
    assert rows_of(figure) == [("17", "111", 0.25)]


def test_a_row_of_a_grid_with_three_axes_has_a_pair_of_labels():
    labels = {"block": [0, 1], "place": ["last"], "head": [5]}
    grid = Estimate([[[1.0]], [[2.0]]], axes=labels)
    assert rows_of(figures.heatmaps({"": grid}, "")) == [("0, last", "5", 1), ("1, last", "5", 2)]


def test_a_map_of_similarities_is_labelled_by_its_layers():
    values = np.array([[1.0, 0.5], [0.25, 0.75]])
    figure = figures.similarity_heatmap(values, ("Layer", [0, 6]), ("Layer", [3, 12]), "CKA")
    assert rows_of(figure) == [("0", "3", 1), ("0", "12", 0.5), ("6", "3", 0.25), ("6", "12", 0.75)]


def test_a_heat_map_without_names_is_labelled_by_its_coordinates(axes):
    axes.imshow([[1, 2], [3, 4]], extent=(0, 20, 0, 2))  # Its first row is at the top.
    expected = [("1.5", "5", 1), ("1.5", "15", 2), ("0.5", "5", 3), ("0.5", "15", 4)]
    assert rows_of(axes.figure) == expected


def test_a_picture_and_a_circuits_graph_have_no_numbers(axes):
    axes.imshow(np.zeros((2, 2, 3)))
    assert rows_of(axes.figure) == []
    assert rows_of(graph(["input->m0", "m0->logits"], np.array([1.0, 2.0]))) == []


# Bars and clouds


def test_a_histogram_lists_its_bars_and_its_mark():
    # Sturges's rule gives four values three bins, which here have the edges 0, 2, 4 and 6.
    figure = figures.histogram(np.array([0, 1, 1, 6]), "Effect", "rows", {"mean": 2.0})
    expected = [("mean", "2", None), ("rows", "1", 3), ("rows", "3", 0), ("rows", "5", 1)]
    assert rows_of(figure) == expected


@pytest.mark.parametrize("method", ["bar", "barh"])
def test_bars_are_named_by_their_categories_in_either_direction(axes, method):
    getattr(axes, method)(["nouns", "verbs", "others"], [0.5, -2, np.nan])
    assert rows_of(axes.figure) == [("bars 1", "nouns", 0.5), ("bars 1", "verbs", -2)]


def test_a_bar_that_does_not_start_at_zero_has_both_its_ends(axes):
    axes.bar([0.2, 1.2], [2, 3], width=0.4, bottom=[1, 0], label="range")
    axes.set_xticks([0, 1], ["first", "second"])
    assert plotted_points(axes.figure) == [
        ("", "range", "first", 2, 1, 3),
        ("", "range", "second", 3, None, None),
    ]


def test_a_cloud_lists_the_points_of_each_group():
    points = np.array([[-70.5, 40], [2, 48], [np.nan, 0]])
    groups = {"West": np.array([True, False, True]), "East": np.array([False, True, False])}
    figure = figures.scatters({"gpt2": points}, "Longitude", "Latitude", groups)
    assert rows_of(figure) == [("West", "-70.5", 40), ("East", "2", 48)]


# Curves, dots and their intervals


def test_each_curve_has_its_own_band_and_a_named_reference_is_listed():
    curves = {
        "small": ([0, 1, 2], Estimate([1, 2, 3], [0, np.nan, 2.5], [1.5, np.nan, 4])),
        "exact": ([0], Estimate([5])),
        "large": ([0], Estimate([7], [6], [9])),
    }
    figure = figures.curves([figures.Panel(curves, y="AUC", references={"chance": 0.5})])
    assert plotted_points(figure) == [
        ("AUC", "small", "0", 1, 0, 1.5),
        ("AUC", "small", "1", 2, None, None),
        ("AUC", "small", "2", 3, 2.5, 4),
        ("AUC", "exact", "0", 5, None, None),
        ("AUC", "large", "0", 7, 6, 9),
        ("AUC", "chance", "", 0.5, None, None),
    ]


def test_a_band_of_another_colour_is_not_taken_for_a_curves_interval(axes):
    axes.plot([0, 1], [1, 2], color="red")
    axes.fill_between([0, 1], [5, 6], [7, 8], color="blue")
    assert [point.low for point in plotted_points(axes.figure)] == [None, None]


def test_a_curve_between_named_ticks_keeps_its_numbers(axes):
    axes.plot([0, 0.5, 1], [0.25, 0.5, 0.75])
    axes.set_xticks([0, 1], ["first", "last"])
    axes.set_yticks([0, 1], ["never", "always"])
    expected = [("line 1", "0", 0.25), ("line 1", "0.5", 0.5), ("line 1", "1", 0.75)]
    assert rows_of(axes.figure) == expected


def test_results_and_their_draws_are_named_by_their_rows():
    estimates = {"small": Estimate(3, 2, 5), "large": Estimate(-1)}
    figure = figures.estimates_among_draws(estimates, {"small": np.array([0.5, -0.25])}, "Effect")
    assert plotted_points(figure) == [
        ("", "random draws", "small", -0.25, None, None),
        ("", "random draws", "small", 0.5, None, None),
        ("", "the real result", "small", 3, 2, 5),
        ("", "the real result", "large", -1, None, None),
    ]


def test_a_panel_that_hides_its_tick_labels_still_names_its_conditions():
    measures = {"Effect": Estimate([1], [0], [2]), "Loss": Estimate([4], [3], [6])}
    assert plotted_points(by_condition(["steered"], measures)) == [
        ("Effect", "line 1", "steered", 1, 0, 2),
        ("Loss", "line 1", "steered", 4, 3, 6),
    ]
