"""Transformations of rows that are not one case each: cross tables, summary rows, frequencies and stacked models."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from tauroc.data import clusters
from tauroc.data.datasets import BinaryDataset, assign_clusters
from tauroc.data.labels import get_label_key
from tauroc.data.model_input import ModelInput
from tauroc.data.numerics import Floats, Indices
from tauroc.readers import column_names as names
from tauroc.readers import factorize_series
from tauroc.readers.columns.mapping import ColumnMapping, ScoreSource, create_ambiguity_error, create_selection_error
from tauroc.readers.columns.profiler import Column
from tauroc.readers.parsing import numbers
from tauroc.readers.parsing.categories import parse_identifiers
from tauroc.readers.table import PREVIEW_ROW_COUNT, FileTable, LoadedColumns
from tauroc.runtime import resources
from tauroc_schemas import limits
from tauroc_schemas.array_conversion import EXACT_INTEGER_LIMIT
from tauroc_schemas.array_fields import MISSING_CODE, Categorical, CountArrayField
from tauroc_schemas.errors import ErrorDetail, TaurocError, create_field_error
from tauroc_schemas.fields import Label
from tauroc_schemas.message import Message, join_messages
from tauroc_schemas.payloads import ConfusionPayload

_CELL_NAMES, _MAX_SUMMARY_ROW_COUNT = ("tp", "fp", "fn", "tn"), 1000
_COUNT_PATTERN = re.compile(r"\d{1,16}(\.0)?|[1-9]\d{0,2}([,. ]\d{3})+")
# A table border, a Markdown code fence, or the row count that psql prints.
_BORDER_PATTERN = r"^[\s:+|]*[-–—=_`][-–—=_`\s:+|]*$|^\(\d+ rows?\)$"
_PAIR_BY_ID_HINT = Message("Set {@id_column} to the case ids, or {@paired:false} if the models have different cases.")


def _create_table_mapping(
    mapping: ColumnMapping, layout: str, rows: Sequence[int], **columns: tuple[str, Any]
) -> ColumnMapping:
    """Map a table with a name and values for each role, whose rows derive from the indices `rows` of the file."""
    options, cache = mapping.request.file_options, mapping.cache
    mapping.check_single_count_table()
    for role in ("weight", "time", "id", "cluster", "count", "predicted", "model", "group"):
        if not mapping.is_none(getattr(options, f"{role}_column") or "none"):
            message = Message("{option!o} does not apply to {layout}.", option=f"{role}_column", layout=layout)
            raise create_field_error(f"{role}_column", message)
    series = dict(enumerate(pl.Series(values) for _, values in columns.values()))
    loaded = LoadedColumns(series, lambda row: cache.get_row_number(rows[row]))
    table = FileTable(
        [name for name, _ in columns.values()],
        lambda index: series[index].head(PREVIEW_ROW_COUNT).to_list(),
        lambda *_: loaded,
    )
    table = replace(table, separator=cache.table.separator, sheet_name=cache.table.sheet_name)
    mapping = ColumnMapping.from_table(table, mapping.request, layout=layout)
    roles = dict(zip(columns, mapping.columns, strict=True))
    score = roles["score"]  # Two numbers other than 0 and 1 are scores, not predicted classes.
    is_confusion_matrix = len(score.values) == 2 and (not score.has_scores or score.class_keys == {0, 1})
    source = ScoreSource([score], "positive_class" if score.cells.dtype == pl.Boolean else "scores")
    return replace(mapping, roles=roles, sources=[source], is_confusion_matrix=is_confusion_matrix)


def reshape_confusion_counts(mapping: ColumnMapping) -> ColumnMapping | None:
    """Convert TP, FP, FN and TN, given once or at each threshold, to a count table."""
    first, options = mapping.columns[0], mapping.request.file_options
    is_vertical = len(mapping.columns) == 2 and len(first.preview) == len(_CELL_NAMES)
    headings = map(str, first.preview if is_vertical else mapping.cache.table.column_names)
    index_by_name = {names.parse_confusion_name(heading): index for index, heading in enumerate(headings)}
    if not index_by_name.keys() >= {*_CELL_NAMES} or options.label_column or options.positives_column:
        return None
    indices = [index_by_name[name] for name in _CELL_NAMES]
    if is_vertical:
        counts = read_counts(mapping.columns[1])[indices, None]
    elif any((mapping.columns[index].numbers > 1).any() for index in indices):
        counts = np.array([read_counts(mapping.columns[index]) for index in indices])
    else:
        return None  # Indicators in one row per case.
    predicted, totals, sign = (
        counts[:2],
        counts[:2] + counts[2:],
        -1 if mapping.request.options.direction == "lower" else 1,
    )
    if counts.shape[1] == 1:
        name, layout, thresholds = "predicted class", "a 2×2 table", np.ones(1)
    elif np.ptp(totals, axis=1).any():
        reason = (
            "Several rows of TP, FP, FN and TN must be cumulative counts of one sample, but TP + FN or FP + TN varies."
        )
        raise TaurocError("unclear_columns", join_messages([reason, "Send one model's rows, or a single row."]))
    else:
        column = _select_threshold_column(mapping, indices)
        with column.locate_errors():
            cells = column.cells.cast(pl.String, strict=False).str.strip_chars_start("<>=≤≥ ")
            thresholds = sign * numbers.parse_numbers(cells, mapping.cache.table.separator).to_numpy()
            numbers.reject_invalid_cells(
                pl.Series(np.isnan(thresholds)), cells, "Expected a threshold, but got {value}."
            )
        name, layout = column.name, "cumulative counts at each threshold"
    # The cases between two thresholds get the less strict one. Those below all thresholds get a lower score.
    order = np.lexsort((-predicted.sum(axis=0), thresholds))
    differences = -np.diff(np.column_stack([totals[:, 0], predicted[:, order], [0, 0]])).astype(np.int64)
    if (differences < 0).any() or (not differences[:, 1:].any(axis=0).all() and len(set(thresholds)) < len(order)):
        template = "TP and FP must be cumulative in {name!q}. If {side} values are positive, set {@direction:{side}}."
        raise create_ambiguity_error("direction", Message(template, name=name, side="higher" if sign < 0 else "lower"))
    finite, rows = thresholds[np.isfinite(thresholds)], np.flatnonzero(differences.any(axis=0) | (len(order) == 1))
    lowest = finite.min(initial=1) / 2 if 0 < finite.min(initial=1) < 1 else finite.min(initial=1) - 1
    scores = sign * np.append(lowest, thresholds[order]).clip(lowest, finite.max(initial=0) + 1)[rows]
    columns = {"positives": ("TP, FN", differences[0, rows]), "negatives": ("FP, TN", differences[1, rows])}
    return _create_table_mapping(
        mapping, layout, order[np.maximum(rows - 1, 0)].tolist(), score=(name, scores), **columns
    )


def _select_threshold_column(mapping: ColumnMapping, count_indices: list[int]) -> Column:
    if reference := mapping.request.file_options.score_column:
        return mapping.resolve_reference("score_column", reference)
    others = [column for column in mapping.get_candidate_columns() if column.index not in count_indices]
    if len(named := [column for column in others if column.tokens & names.THRESHOLD_TOKENS]) == 1:
        return named[0]
    reason = "Several rows of TP, FP, FN and TN must be the cumulative counts of one model, with thresholds as scores."
    raise create_selection_error("score_column", named or [x for x in others[:10] if x.has_scores], reason)


def reshape_cross_table(mapping: ColumnMapping) -> ColumnMapping | None:
    """Unpivot counts under two row headings. With only two column headings, either axis may be the true classes."""
    options, header, corner = mapping.request.file_options, mapping.cache.table.column_names, mapping.columns[0]
    if len(header) < 3 or not 2 <= len(corner.preview) <= 4 or corner.key in names.ID_NAMES:
        return None
    grid = [[column.preview[row] for column in mapping.columns] for row in range(len(corner.preview))]
    if has_numeric_header := header[0] == "1" and grid[0][0] is None:  # pandas and R write the header ",0,1".
        header = ["" if cell is None else str(cell) for cell in grid[0]]
    rows = [row for row in range(has_numeric_header, len(grid)) if not names.is_total_name(str(grid[row][0]))]
    columns = [index for index, name in enumerate(header) if index and name and not names.is_total_name(name)]
    row_title, column_title = header[0], ""
    if len(rows) == 3 and all(cell is None for cell in grid[rows[0]][1:]):  # pandas prints the title of each axis.
        row_title, column_title = str(grid[rows.pop(0)][0]), header[0]
    if len(rows) != 2 or len(columns) < 2 or header[0] == "1":
        return None
    # A preview has None for the heading "-".
    row_names = [str(corner.get_cells(numeric=False)[row] if grid[row][0] is None else grid[row][0]) for row in rows]
    column_names = [header[index] for index in columns]
    if len(columns) == 2:
        has_counts = all(_COUNT_PATTERN.fullmatch(str(grid[row][index]).strip()) for row in rows for index in columns)
        keys = names.POSITIVE_COUNT_NAMES if names.sort_binary_headings(column_names) else names.ROLE_NAMES
        has_roles = any(mapping.columns[index].key in keys for index in columns)
        is_count_table = options.positives_column and header[0] and all(map(numbers.is_score_cell, row_names))
        if not has_counts or has_roles or is_count_table:
            return None
    elif not all(numbers.is_score_cell(x) or x.lower() in map(str.lower, options.score_order) for x in column_names):
        return None
    has_label_cells = options.label_column and corner not in mapping.match_reference(options.label_column)
    has_score_cells = mapping.score_references and corner not in mapping.match_reference(mapping.score_references[0])
    if (has_label_cells or has_score_cells) and (corner.has_scores or not names.sort_binary_headings(row_names)):
        return None  # Two cases. Under row headings such as "Test +", the cells are counts despite the options.
    axis = "rows" if (options.label_column and not has_label_cells) or len(columns) > 2 else None
    axis = "columns" if options.positives_column else axis
    axis = axis or names.find_true_class_axis([row_title, *row_names], [column_title, *column_names])
    if axis is None:
        template = (
            "The file is a 2×2 table. If its columns are the true classes, set {@positives_column} and "
            "{@negatives_column} to {names!l}, in the matching order; if its rows are, set {@label_column:{name}}"
        ) + ("." if names.sort_binary_headings(row_names) else " and {@positive_label}.")
        message = Message(template, names=column_names, name=corner.reference)
        raise create_ambiguity_error("positives_column", message, positives_column=column_names[0])
    mapping.cache.load_columns([], [mapping.columns[index] for index in columns])
    cells = [mapping.columns[index].get_cells(numeric=False).cast(pl.String)[row] for row in rows for index in columns]
    label: tuple[str, Any] = (row_title or "row headings", np.repeat(row_names, len(columns)).tolist())
    score: tuple[str, Any] = (column_title or "column headings", column_names * 2)
    label, score = (score, label) if axis == "columns" else (label, score)
    if (reference := options.positives_column) and reference not in column_names:
        reference = header[mapping.resolve_reference("positives_column", reference).index]
    mapping = mapping.replace_options(positive_label=reference) if reference else mapping
    if len(columns) == 2:
        classes, predictions = (list(dict.fromkeys(headings)) for _, headings in (label, score))
        positive_class, positive_prediction = _find_positive_headings(mapping, classes, predictions)
        mapping = mapping.replace_options(positive_label=positive_class) if positive_class else mapping
        if positive_prediction and not options.score_order:
            score = score[0], [heading == positive_prediction for heading in score[1]]
    layout, indices = f"a cross table with the true classes in its {axis}", np.repeat(rows, len(columns)).tolist()
    return _create_table_mapping(mapping, layout, indices, label=label, score=score, count=("cells", cells))


def _find_positive_headings(
    mapping: ColumnMapping, classes: list[str], predictions: list[str]
) -> tuple[str | None, str | None]:
    """Return the headings of a 2×2 table's positive class and of its prediction. An undetermined one is None."""
    class_names, predicted_names = map(names.strip_common_words, (classes, predictions))
    class_order, predicted_order = map(names.sort_binary_headings, (classes, predictions))
    positive_class = class_order[1] if class_order else None
    if (requested := mapping.request.options.positive_label) is not None:
        pairs = zip(classes * 2, map(get_label_key, classes + class_names), strict=True)
        positive_class = next((heading for heading, key in pairs if key == get_label_key(requested)), None)
    if sorted(class_names) == sorted(predicted_names):  # Without a positive class, only that is requested.
        return positive_class, predictions[predicted_names.index(class_names[classes[1:] == [positive_class]])]
    is_reversed = class_order and positive_class == class_order[0]
    return positive_class, predicted_order[not is_reversed] if predicted_order else None


def exclude_summary_rows(mapping: ColumnMapping) -> ColumnMapping | None:
    """Return an unassigned mapping without the totals rows and rows of dashes, or None if there are none.

    Such a row has no valid label, or in a count table no valid score, or its label is the sum of the other labels.
    Any other case with the text "total" is kept.
    """
    cache, roles, order = mapping.cache, mapping.roles, mapping.request.file_options.score_order
    column = roles.get("label") or roles.get("score") or roles["positives"]
    if "label" in roles:
        codes = column.classes.codes
        # Among the labels 0 and 1, the total of one positive is also a valid label.
        total_codes = [
            code
            for code, key in enumerate(map(get_label_key, column.classes.categories[:2]))
            if key == 1 and np.count_nonzero(codes == code) == 2
        ]
        if column.class_count <= 2 and codes.min() >= 0 and not total_codes:
            return None
        is_word = [any(map(str.isalnum, str(name))) for name in column.classes.categories]
        counts = np.bincount(codes + np.intp(1), minlength=column.class_count + 1)[1:]
        is_class = np.append(((np.arange(column.class_count) < 2) | (counts > 1)) & np.array(is_word, bool), False)
        rows = np.flatnonzero(~is_class[codes] | np.isin(codes, total_codes))
        has_class = is_class[codes[rows]]
    else:
        rows = np.flatnonzero(np.isnan(column.numbers) | ("score" not in roles))
        has_class = np.zeros(len(rows), bool)
    if not len(rows):
        return None
    has_only_gaps = "label" in roles and column.class_count <= 2  # This is common, so few columns are searched.
    columns = cache.load_candidates(dict.fromkeys([column, *mapping.columns[: 2 if has_only_gaps else None]]))
    texts = [_get_text(other.cells.gather(rows)) for other in columns]
    # A border fills the first cells, or only the first one. A single dash there is a missing value.
    is_dashes = np.all([text.str.contains(_BORDER_PATTERN).fill_null(True) for text in texts[:3]], axis=0)
    is_dashes &= np.any([texts[0].is_not_null(), *(x.str.len_chars().fill_null(0) > 1 for x in texts[:3])], axis=0)
    matches = [text.str.contains(names.SUMMARY_PATTERN) & ~text.is_in(order) for text in texts]
    matches = [x & (text.is_unique() | text.str.contains("(?i)total")) for x, text in zip(matches, texts, strict=True)]
    is_summary = np.any([is_match.fill_null(False) for is_match in matches], axis=0)
    is_summary &= ~has_class | np.any([x.str.contains(r"(?i)\btotal").fill_null(False) for x in texts], axis=0)
    if "score" in roles and "label" not in roles:  # In a count table, the totals must equal the sums.
        is_sum = np.ones(len(rows), bool)
        for cells in (
            roles[role].get_cells(numeric=False).clone().scatter(rows[is_dashes], None)
            for role in ("positives", "negatives")
        ):
            with roles["positives"].locate_errors():
                values = numbers.parse_numbers(cells, cache.table.separator, expect_integers=True).to_numpy()
            is_sum &= values[rows] == np.nansum(values / 2)
        for row in rows[is_summary & ~is_sum]:
            text = "This appears to be a totals row, but its values differ from the sums of the other rows."
            raise TaurocError(
                "invalid_input", details=[ErrorDetail(text, (), None, cache.get_row_number(int(row)), column.name)]
            )
        is_summary = is_sum & (is_summary | column.cells.gather(rows).is_null().to_numpy())
    if not 0 < len(excluded := rows[is_summary | is_dashes].tolist()) < min(_MAX_SUMMARY_ROW_COUNT, cache.row_count):
        return None
    kept = np.delete(np.arange(cache.row_count), excluded)

    def read_columns(numeric_indices: list[int], other_indices: list[int]) -> LoadedColumns:
        loaded = cache.table.read_columns(numeric_indices, other_indices)
        series = {index: cells.gather(kept) for index, cells in loaded.series.items()}
        return LoadedColumns(series, lambda row: loaded.get_row_number(int(kept[row])))

    def get_preview_cells(index: int) -> list[Any]:
        return [cell for row, cell in enumerate(mapping.columns[index].preview) if row not in excluded]

    table = replace(cache.table, get_preview_cells=get_preview_cells, read_columns=read_columns)
    message = Message(
        "Rows of totals or dashes were excluded: {rows!l}.", rows=list(map(cache.get_row_number, excluded))
    )
    filtered = ColumnMapping.from_table(table, mapping.request, has_multiple_models=mapping.has_multiple_models)
    return filtered.add_warning("totals_row", message)


def _get_text(cells: pl.Series) -> pl.Series:
    """Replace each value that is not text with "0", which is neither a heading nor a border."""
    return cells if cells.dtype == pl.String else pl.repeat("0", len(cells), eager=True).set(cells.is_null(), None)


def read_counts(column: Column) -> Floats:
    with column.locate_errors():
        counts: Floats = CountArrayField().deserialize(column.read_numbers(expect_integers=True))
    if counts.sum() >= EXACT_INTEGER_LIMIT:
        template = "The counts sum to {total:.3g}, but the sum must be below 2^53 to be exact."
        raise create_field_error("count_column", Message(template, total=float(counts.sum())))
    return counts


def count_confusion_cells(dataset: BinaryDataset, positive_label: Label | None) -> ConfusionPayload:
    """Count the cells of a count table with two scores, of which the higher is a positive prediction."""
    is_positive = dataset.labels.codes == dataset.get_positive_code(positive_label)
    cell_indices = 2 * (dataset.scores < dataset.scores.max()) + ~is_positive
    return ConfusionPayload(*map(int, np.bincount(cell_indices, dataset.counts, minlength=4)))


def apply_row_counts(dataset: BinaryDataset, counts: Floats) -> BinaryDataset:
    """Attach `counts` to the rows. Weights, times, ids and clusters require one row per case."""
    if all(column is None for column in (dataset.weights, dataset.times, dataset.ids, dataset.cluster_names)):
        return replace(dataset, counts=counts, source_metadata=replace(dataset.source_metadata, form="counts"))
    resources.admit_rows(int(counts.sum()), 3)
    return repeat_rows(dataset, counts)


def repeat_rows(dataset: BinaryDataset, counts: Floats) -> BinaryDataset:
    return _select_rows(dataset, np.repeat(np.arange(len(counts)), counts.astype(np.intp)))


def _select_rows(dataset: BinaryDataset, rows: Indices) -> BinaryDataset:
    """Select `rows`, and derive the clusters again, because an id may now repeat or be unique."""
    selected = dataset.select_rows(rows)
    metadata = replace(selected.source_metadata, clustered_by=None)
    return assign_clusters(replace(selected, clusters=None, source_metadata=metadata))


def pivot_models(mapping: ColumnMapping, dataset: BinaryDataset) -> list[ModelInput[BinaryDataset]]:
    """Split stacked models, and align their rows by id, or else by position."""
    request, cells = mapping.request, parse_identifiers(mapping.roles["model"].get_cells(numeric=False))
    with mapping.roles["model"].locate_errors():
        numbers.reject_invalid_cells(cells.is_null(), cells, "Stacked models require a model name in every row.")
        models = factorize_series(cells)
    limits.check_limit("max_models", len(models.categories), "models")
    model_names = list(map(str, models.categories))
    if request.comparison_options.paired is False:
        parts = (_select_rows(dataset, np.flatnonzero(models.codes == code)) for code in range(len(model_names)))
        return [ModelInput(name, part, request.options) for name, part in zip(model_names, parts, strict=True)]
    cases = _encode_cases(mapping, dataset, models)
    limits.check_limit("max_values", cases.count * len(model_names), "values (rows × models)")
    rows = np.full((len(model_names), cases.count), -1)
    rows[models.codes, cases.codes] = np.arange(len(dataset))
    # A case takes its label and attributes from the first of its rows that has a label.
    has_label = (rows >= 0) & (dataset.labels.codes[rows] != MISSING_CODE)
    reference_rows = np.where(has_label, rows, rows.max(axis=0) + len(dataset)).min(axis=0) % len(dataset)
    _check_same_cases(mapping, dataset, rows, reference_rows[cases.codes], model_names)
    shared = _select_rows(dataset, reference_rows)
    parts = (replace(shared, scores=np.where(indices < 0, np.nan, dataset.scores[indices])) for indices in rows)
    inputs = [ModelInput(name, part, request.options) for name, part in zip(model_names, parts, strict=True)]
    is_positional = dataset.ids is None and request.comparison_options.paired is None
    if is_positional and all(model.is_sorted_by_score for model in inputs):
        message = Message(
            "Each model's rows are sorted by score, so they cannot be paired by position. Set {@id_column} to the "
            "case ids, or set {@paired:true} if the rows are in the same case order."
        )
        raise create_field_error("model_column", message, "cannot_pair")
    return inputs


def _encode_cases(mapping: ColumnMapping, dataset: BinaryDataset, models: Categorical) -> clusters.Clusters:
    """Give a case the same code under each model. Rows with the same id and label are matched in their order."""
    keys = np.zeros(len(dataset), np.intp)
    if dataset.ids is not None:
        with mapping.roles["id"].locate_errors():
            numbers.reject_invalid_cells(
                dataset.ids.is_null(), dataset.ids, "Stacked models require an id in every row."
            )
        keys = clusters.find_first_occurrences(dataset.ids)
    frame = pl.DataFrame({"model": models.codes, "key": keys, "label": dataset.labels.codes})
    if dataset.ids is not None and frame.n_unique(["model", "key"]) < len(frame):
        frame = frame.with_columns(key=pl.col("key") * 3 + pl.col("label") + 1)
    frame = frame.with_columns(occurrence=pl.int_range(pl.len()).over("model", "key")).with_row_index()
    first_rows = frame.select(pl.col("index").min().over("key", "occurrence")).to_series()
    return clusters.Clusters.from_sparse_codes(first_rows.to_numpy().astype(np.intp))


def _check_same_cases(
    mapping: ColumnMapping, dataset: BinaryDataset, rows: Indices, reference_rows: Indices, model_names: list[str]
) -> None:
    get_row_number, codes = mapping.cache.get_row_number, dataset.labels.codes
    if (rows < 0).any() and (dataset.ids is None or mapping.request.options.missing == "error"):
        model, case = np.argwhere(rows < 0)[0]
        message = Message("Model {model!q} has no row for this case.", model=model_names[model])
        hint = Message("Add the row, or set {@missing:drop} to compare the models on their shared cases.")
        detail = ErrorDetail(message, row=get_row_number(int(rows[:, case].max())))
        raise TaurocError("cannot_pair", _PAIR_BY_ID_HINT if dataset.ids is None else hint, [detail])
    mismatches = {"label": (codes != codes[reference_rows]) & (codes != MISSING_CODE)}
    for role, values in (("weight", dataset.weights), ("time", dataset.times)):
        if values is not None:
            mismatches[role] = (values != values[reference_rows]) & ~np.isnan(values)
    for role, is_mismatch in mismatches.items():
        if is_mismatch.any():
            row = int(is_mismatch.argmax())
            template = "The same case has a different {role} in row {row}."
            message = Message(template, role=role, row=get_row_number(int(reference_rows[row])))
            detail = ErrorDetail(message, row=get_row_number(row), column=mapping.roles[role].name)
            raise TaurocError(
                "cannot_pair", _PAIR_BY_ID_HINT if dataset.ids is None else "Correct one of the two rows.", [detail]
            )
