"""Sums over the sampling units of each group, vectorized over all groups.

A cluster with cases in several groups is a separate unit in each.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from tauroc.data.clusters import Clusters
from tauroc.data.grouped_table import GroupedCountTable
from tauroc.data.numerics import ZERO_TOLERANCE, Bools, Floats, Indices, PerClass, compute_dot_product, get_count_dtype
from tauroc.inference.sample_summary import (
    NEGATIVE,
    ONE_PER_CLASS,
    POSITIVE,
    CellProducts,
    ConfusionCells,
    SampleSizeSummary,
)
from tauroc.metrics.influence import InfluenceValues, MetricInputs
from tauroc.runtime.concurrency import cached_property

_BOUNDARY_FRACTION = 0.1
_MIN_BOUNDARY_CASE_COUNT = 10


class _UnitSums(NamedTuple):
    """The fields of `SampleSizeSummary` that depend on the sampling unit, for every group."""

    unit_counts: PerClass[Floats]
    squared_unit_weight_sums: PerClass[Floats]
    cluster_counts: list[int]
    rank_design_effects: list[PerClass[float]]


class SamplingUnitSums:
    """Sums over the sampling units of every group, where each case is a unit."""

    def __init__(self, table: GroupedCountTable) -> None:
        self.table = table

    @cached_property
    def _case_weights(self) -> PerClass[Floats | None]:
        row_index = self.table.row_index
        return PerClass(None, None) if row_index.weights is None else row_index.split_by_class(row_index.weights)

    @cached_property
    def sample_sizes(self) -> list[SampleSizeSummary]:
        table = self.table
        if table.row_index.weights is None and table.row_index.clusters is None:
            return list(map(SampleSizeSummary.from_case_counts, _split_into_groups(table.class_counts)))
        squared_weight_sums = PerClass(*map(table.sum_by_group, table.squared_weight_sums))
        boundary_weights: Sequence[PerClass[float] | None] = [None] * len(table)
        if table.row_index.weights is not None:
            boundary_weights = _split_into_groups(
                PerClass(*map(self._compute_boundary_decile_weights, (POSITIVE, NEGATIVE)))
            )
        unit_counts, unit_squares, cluster_counts, rank_effects = self._summarize_units(squared_weight_sums)
        sums = map(
            _split_into_groups, (table.class_counts, table.class_totals, squared_weight_sums, unit_counts, unit_squares)
        )
        return list(map(SampleSizeSummary, *sums, cluster_counts, boundary_weights, rank_effects))

    def _summarize_units(self, squared_weight_sums: PerClass[Floats]) -> _UnitSums:
        group_count = len(self.table)
        return _UnitSums(self.table.class_counts, squared_weight_sums, [0] * group_count, [ONE_PER_CLASS] * group_count)

    @property
    def has_cross_group_clusters(self) -> bool:
        """Whether any cluster has cases in more than one group."""
        return self.mean_groups_per_unit > 1

    @property
    def mean_groups_per_unit(self) -> float:
        """Mean number of groups in which a unit has cases."""
        return 1.0

    def sum_squared_influence(self, influence: InfluenceValues) -> list[Floats]:
        """Compute the arguments of `SampleSizeSummary.compute_variance` for each group."""
        if self.table.row_index.censoring or self.table.row_index.clusters:
            return self.sum_squared_case_influence(influence.expand_to_cases())
        by_class = zip(self.table.squared_weight_sums, (influence.positive, influence.negative), strict=True)
        return [self.table.sum_by_group(squared_weights * values * values) for squared_weights, values in by_class]

    def sum_squared_case_influence(self, case_influence: PerClass[Floats]) -> list[Floats]:
        """Compute the sums of `sum_squared_influence` from the weighted influence value of each case."""
        return [
            self._sum_cases_by_group(class_index, values * values) for class_index, values in enumerate(case_influence)
        ]

    def sum_cubed_case_influence(self, case_influence: PerClass[Floats]) -> Floats:
        """Sum the cubes of the units' influence values in each group, which estimates the third central moment."""
        positive, negative = (values * values * values for values in case_influence)
        return self._sum_cases_by_group(POSITIVE, positive) + self._sum_cases_by_group(NEGATIVE, negative)

    def sum_cross_group_products(self, group_weights: Floats, case_influence: PerClass[Floats]) -> list[float]:
        """Sum the products of one unit's influence values in different groups, for a mean with `group_weights`.

        The sums are the arguments of `SampleSizeSummary.compute_variance`, which gives the between-group covariance.
        """
        return [0.0, 0.0]

    def create_cells(self, inputs: MetricInputs) -> list[ConfusionCells]:
        """Create each group's confusion matrix."""
        table, is_predicted_positive = self.table, inputs.is_predicted_positive
        counts = squares = np.column_stack(inputs.cells).tolist()
        if table.squared_weight_sums is not table.weighted_counts:
            cell_squares = [
                table.sum_by_group(squared_weights * mask)
                for mask in (is_predicted_positive, ~is_predicted_positive)
                for squared_weights in table.squared_weight_sums
            ]
            squares = np.column_stack(cell_squares).tolist()
        products = self.compute_cell_products(is_predicted_positive)
        return list(map(SampleSizeSummary.create_cells, self.sample_sizes, counts, squares, products))

    def compute_cell_products(self, is_predicted_positive: Bools) -> Sequence[CellProducts | None]:
        """Compute `ConfusionCells.cluster_products` for each group."""
        if (censoring := self.table.row_index.censoring) is None:
            return [None] * len(self.table)
        unit_cells = []
        for mask in (is_predicted_positive, ~is_predicted_positive):
            for class_index, indices in enumerate(self.table.case_bin_indices):
                cell = [np.zeros(len(class_indices)) for class_indices in self.table.case_bin_indices]
                cell[class_index] = mask.take(indices) * censoring.case_weights[class_index]
                unit_cells.append(self._sum_classes_by_unit(censoring.adjust_influence(PerClass(*cell))))
        return self._sum_cell_products(unit_cells)

    def _sum_cell_products(self, unit_cells: Any) -> Sequence[CellProducts]:
        products = np.empty((len(self.table), 4, 4))
        for a, b in combinations_with_replacement(range(4), 2):
            products[:, a, b] = products[:, b, a] = self._sum_unit_products(unit_cells[a], unit_cells[b])
        return products.tolist()

    def _sum_classes_by_unit(self, case_values: PerClass[Floats]) -> Floats:
        return np.concatenate(case_values)

    @cached_property
    def _unit_group_indices(self) -> Indices:
        return np.concatenate(self._case_group_indices)

    def _sum_unit_products(self, a: Any, b: Any) -> Floats:
        """Sum ``a * b`` over the units of each group."""
        if len(self.table) == 1:
            return np.array([compute_dot_product(a, b)])
        return np.bincount(self._unit_group_indices, a * b, len(self.table)).astype(np.float64, copy=False)

    @cached_property
    def _case_group_indices(self) -> PerClass[Indices]:
        return PerClass(*map(self.table.score_group_indices.take, self.table.case_bin_indices))

    def _sum_cases_by_group(self, class_index: int, case_values: Floats) -> Floats:
        if len(self.table) == 1:
            return np.array([case_values.sum()])
        sums = np.bincount(self._case_group_indices[class_index], case_values, len(self.table))
        return sums.astype(np.float64, copy=False)

    def _compute_boundary_decile_weights(self, class_index: int) -> Floats:
        """Compute ``sum(w**2) / sum(w)`` over each group's lowest decile of positives or highest of negatives."""
        table, dtype = self.table, get_count_dtype(len(self.table.row_index.labels))
        if not (case_counts := table.class_counts[class_index].astype(dtype)).any():
            return np.ones(len(table))
        decile_counts = (case_counts * _BOUNDARY_FRACTION).astype(dtype)
        decile_counts = np.minimum(case_counts, np.maximum(_MIN_BOUNDARY_CASE_COUNT, decile_counts))
        cumulative_counts, group_ends = (
            table.score_counts[class_index].cumsum(dtype=dtype),
            case_counts.cumsum(dtype=dtype),
        )
        starts, stops = table.group_offsets[:-1], table.group_offsets[1:]
        if class_index == NEGATIVE:
            stops = cumulative_counts.searchsorted(group_ends - case_counts + decile_counts) + 1
        else:
            starts = cumulative_counts.searchsorted(group_ends - decile_counts, "right")
        squared_weight_sums, weight_sums = (
            _sum_ranges(sums[class_index], starts, stops) for sums in (table.squared_weight_sums, table.weighted_counts)
        )
        return np.asarray(squared_weight_sums / np.where(case_counts > 0, weight_sums, np.nan))


class ClusterSums(SamplingUnitSums):
    """Sums over the sampling units of every group, where a unit is the part of a cluster within one group."""

    def __init__(self, table: GroupedCountTable, clusters: Clusters) -> None:
        super().__init__(table)
        self.clusters = clusters

    def _summarize_units(self, squared_weight_sums: PerClass[Floats]) -> _UnitSums:
        unit_counts = PerClass(*(self._sum_unit_products(weights > 0, weights > 0) for weights in self._unit_weights))
        unit_squares = PerClass(*(self._sum_unit_products(weights, weights) for weights in self._unit_weights))
        rank_effects = PerClass(
            self._compute_rank_design_effects(POSITIVE, squared_weight_sums.positive, unit_squares.positive),
            self._compute_rank_design_effects(NEGATIVE, squared_weight_sums.negative, unit_squares.negative),
        )
        cluster_counts = np.bincount(self._unit_group_indices)
        is_clustered = cluster_counts < self.table.case_counts
        cluster_counts = np.where(is_clustered, cluster_counts, 0)
        return _UnitSums(unit_counts, unit_squares, cluster_counts.tolist(), _split_into_groups(rank_effects))

    @property
    def mean_groups_per_unit(self) -> float:
        return self._units.count / self.clusters.count

    def sum_squared_case_influence(self, case_influence: PerClass[Floats]) -> list[Floats]:
        """Sum the squared cluster totals of the positives, of the negatives and of both, then the squared cases."""
        positive = self.sum_by_unit(POSITIVE, case_influence.positive)
        negative = self.sum_by_unit(NEGATIVE, case_influence.negative)
        sums = [self._sum_unit_products(totals, totals) for totals in (positive, negative, positive + negative)]
        return [*sums, np.add(*super().sum_squared_case_influence(case_influence))]

    def sum_cubed_case_influence(self, case_influence: PerClass[Floats]) -> Floats:
        totals = self._sum_classes_by_unit(case_influence)
        return self._sum_unit_products(totals * totals, totals)

    def sum_cross_group_products(self, group_weights: Floats, case_influence: PerClass[Floats]) -> list[float]:
        """Compute ``sum(cluster_total**2) - sum(unit_total**2)`` for the positives, the negatives and both."""
        unit_cluster_codes = np.empty(self._units.count, np.intp)
        unit_cluster_codes[self._units.codes] = self.clusters.codes
        unit_group_weights = group_weights.take(self._unit_group_indices)
        positive = self.sum_by_unit(POSITIVE, case_influence.positive) * unit_group_weights
        negative = self.sum_by_unit(NEGATIVE, case_influence.negative) * unit_group_weights
        products = []
        for unit_totals in (positive, negative, positive + negative):
            cluster_totals: Any = np.bincount(unit_cluster_codes, unit_totals)
            cluster_squares = compute_dot_product(cluster_totals, cluster_totals)
            products.append(float(cluster_squares - compute_dot_product(unit_totals, unit_totals)))
        return products

    def sum_by_unit(self, class_index: int, case_values: Floats | Bools | None) -> Floats:
        """Sum the values of one class's cases within each unit, or count the cases if `case_values` is None."""
        sums = np.bincount(self._case_unit_indices[class_index], case_values, self._units.count)
        return sums.astype(np.float64, copy=False)

    def compute_cell_products(self, is_predicted_positive: Bools) -> Sequence[CellProducts | None]:
        if self.table.row_index.censoring:
            return super().compute_cell_products(is_predicted_positive)
        unit_cells = np.empty((4, self._units.count))  # Rows: tp, fp, fn, tn.
        for class_index, weights in enumerate(self._case_weights):
            predictions = is_predicted_positive.take(self.table.case_bin_indices[class_index])
            if weights is None:
                unit_cells[class_index] = self.sum_by_unit(class_index, predictions)
                np.subtract(self._unit_weights[class_index], unit_cells[class_index], out=unit_cells[class_index + 2])
            else:  # Subtraction would lose small weights.
                unit_cells[class_index] = self.sum_by_unit(class_index, weights * predictions)
                unit_cells[class_index + 2] = self.sum_by_unit(class_index, weights * ~predictions)
        return self._sum_cell_products(unit_cells)

    def _sum_classes_by_unit(self, case_values: PerClass[Floats]) -> Floats:
        return self.sum_by_unit(POSITIVE, case_values.positive) + self.sum_by_unit(NEGATIVE, case_values.negative)

    @cached_property
    def _units(self) -> Clusters:
        """The unit of each row. The units of a group have consecutive codes."""
        if len(self.table) == 1:
            return self.clusters
        group_indices = self.table.score_group_indices.take(self.table.row_index.score_indices)
        return Clusters.from_sparse_codes(group_indices * self.clusters.count + self.clusters.codes)

    @cached_property
    def _case_unit_indices(self) -> PerClass[Indices]:
        return self.table.row_index.split_by_class(self._units.codes)

    @cached_property
    def _unit_group_indices(self) -> Indices:
        group_indices = np.zeros(self._units.count, np.intp)
        if len(self.table) > 1:
            group_indices[self._case_unit_indices.positive] = self._case_group_indices.positive
            group_indices[self._case_unit_indices.negative] = self._case_group_indices.negative
        return group_indices

    @cached_property
    def _unit_weights(self) -> PerClass[Floats]:
        weights = self._case_weights
        return PerClass(self.sum_by_unit(POSITIVE, weights.positive), self.sum_by_unit(NEGATIVE, weights.negative))

    @cached_property
    def _group_unit_offsets(self) -> Indices:
        return self._unit_group_indices.searchsorted(np.arange(len(self.table)))

    def _sum_unit_products(self, a: Any, b: Any) -> Floats:
        return np.add.reduceat(a * b, self._group_unit_offsets, dtype=np.float64)

    def _compute_rank_design_effects(self, class_index: int, case_squares: Floats, unit_squares: Floats) -> Floats:
        """Compute ``sum(unit_rank_sum**2) / (var(rank) * sum(case_weight**2))`` from the centered ranks in one class.

        If the class has one score or one unit, the result is the largest possible: the mean cluster size.
        """
        table, weights, totals = self.table, self._case_weights[class_index], self.table.class_totals[class_index]
        cumulative_counts = table.fp if class_index == NEGATIVE else table.tp
        with np.errstate(all="ignore"):  # A group may lack the class.
            ranks = (2 * cumulative_counts - table.weighted_counts[class_index]) / table.broadcast_to_scores(totals) - 1
            ranks = ranks.take(table.case_bin_indices[class_index])
            weighted_ranks = ranks if weights is None else ranks * weights
            rank_sums = self.sum_by_unit(class_index, weighted_ranks)
            rank_variances = self._sum_cases_by_group(class_index, weighted_ranks * ranks) / totals
            effects = self._sum_unit_products(rank_sums, rank_sums) / (rank_variances * case_squares)
            # Centering removes the fraction 1 / effective_unit_count of the variance between units.
            effects /= np.maximum(1 - unit_squares / totals**2, 0)
            cluster_sizes = unit_squares / case_squares
            is_estimable = (rank_variances > ZERO_TOLERANCE) & (unit_squares < totals**2 * (1 - 1e-9))
        return np.fmax(np.where(is_estimable, np.minimum(effects, cluster_sizes), cluster_sizes), 1.0)


def create_unit_sums(table: GroupedCountTable) -> SamplingUnitSums:
    clusters = table.row_index.clusters
    return SamplingUnitSums(table) if clusters is None else ClusterSums(table, clusters)


def _sum_ranges(values: Floats, starts: Indices, stops: Indices) -> Floats:
    """Sum ``values[start:stop]`` for each pair of indices. The sum of an empty range is arbitrary."""
    if len(starts) == 1:
        return np.array([values[starts[0] : stops[0]].sum()])
    return np.add.reduceat(np.append(values, 0.0), np.column_stack([starts, stops]).ravel())[::2]


def _split_into_groups(group_values: PerClass[Floats]) -> list[PerClass[float]]:
    """Convert a pair of arrays over the groups to a pair of floats for each group."""
    return list(map(PerClass, group_values.positive.tolist(), group_values.negative.tolist()))
