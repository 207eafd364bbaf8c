"""Checks of a mapping against other readings of the file: another label, confidences and stacked models."""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from tauroc.data.labels import get_label_key
from tauroc.data.numerics import Floats, Indices
from tauroc.readers import column_names as names
from tauroc.readers.columns.detectors import get_label_candidates, has_label_name
from tauroc.readers.columns.mapping import (
    ColumnMapping,
    create_ambiguity_error,
    create_selection_error,
    create_yes_no_error,
)
from tauroc.readers.columns.profiler import (
    MAX_LEVEL_COUNT,
    SIGNIFICANT_Z_SCORE,
    Column,
    compute_z_score,
    find_separating_threshold,
)
from tauroc_schemas.array_fields import PROBABILITY_SUM_TOLERANCE
from tauroc_schemas.errors import TaurocError
from tauroc_schemas.message import Message
from tauroc_schemas.payloads import is_stored_reference

_SMALL_SAMPLE_SIZE, _LARGE_SAMPLE_SIZE = 10, 100
_MIN_CASES_PER_MODEL, _MAX_LABEL_PERIOD, _MAX_COUNTED_CLASS_COUNT = 4, 10, 5


def check_label_alternatives(mapping: ColumnMapping) -> None:
    """Ask for `label_column` if the detected label may contain predictions, or another column is as plausible."""
    label, source, codes = mapping.label, mapping.sources[0], mapping.label.classes.codes
    if mapping.is_explicit("label") or label.key in names.TRUE_LABEL_NAMES:
        return
    candidates = [x for x in get_label_candidates(mapping) if not names.CORRECTNESS_PATTERN.fullmatch(x.key)]
    is_weak_name = label.key not in names.STRONG_LABEL_NAMES
    named = [column for column in candidates if is_weak_name or has_label_name(column)]

    def find_others(columns: list[Column]) -> list[Column]:
        binary = [column for column in mapping.cache.load_categorical_columns(columns) if column.is_binary]
        return [x for x in binary if not any(np.array_equal(x.classes.codes, copy) for copy in (codes, 1 - codes))]

    if label.class_count > 2 and not label.is_binary:
        if mapping.request.label_options.other_labels == "error" and (others := find_others(named)):
            reason = Message("Column {name!q} has more than two classes.", name=label.name)
            raise create_selection_error("label_column", [*others, label], reason)
        return
    score = source.columns[0]
    scores = score.numbers - source.columns[1].numbers if source.kind == "logits" else score.numbers
    threshold = find_separating_threshold(codes, scores) if score.is_graded else None
    if threshold or (score.is_graded and not (scores[:100] < 0.5).any() and np.fmax.reduce(abs(scores - 0.75)) <= 0.25):
        others = [
            column for column in find_others(candidates) if has_label_name(column) or _are_associated(column, label)
        ]
        # True classes can be separable, but only a threshold separates many cases exactly at 0.5.
        is_suspect = is_weak_name and not label.tokens & (names.TRUE_LABEL_TOKENS | names.LABEL_TOKENS)
        min_size, gap = (_SMALL_SAMPLE_SIZE, 0.15) if is_suspect else (_LARGE_SAMPLE_SIZE, 0.05)
        is_at_half = (
            threshold and len(codes) >= min_size and 0.5 - gap < threshold[1] <= 0.5 <= threshold[2] < 0.5 + gap
        )
        if others or is_at_half:
            template = "A threshold on {name!q} reproduces the labels." if threshold else "{name!q} is never below 0.5."
            raise _create_predicted_label_error(label, others, Message(template, name=score.name))
    if all(column.has_many_values for column in candidates):
        return
    # Another column needs half of the label's association with the scores. If only the label has a label name, the
    # other association must be significant, and the label's not.
    z_score, is_large = abs(compute_z_score(codes, scores)), len(codes) >= 2 * _SMALL_SAMPLE_SIZE
    others = []
    for column in find_others(candidates if is_large and z_score < SIGNIFICANT_Z_SCORE else named):
        min_z_score = z_score / 2 if column in named else max(SIGNIFICANT_Z_SCORE, 2 * z_score)
        is_prediction = is_large and score.is_graded and find_separating_threshold(column.classes.codes, scores)
        if not is_prediction and abs(compute_z_score(column.classes.codes, scores)) > min_z_score:
            others.append(column)
    if others:
        raise create_selection_error("label_column", [*others, label])


def check_top_classes(mapping: ColumnMapping, class_names: list[str], scores: list[Floats]) -> None:
    """Compare the class with each row's highest score to the label column and to any predicted classes."""
    label, classes, row_count = mapping.label, mapping.request.label_options.classes, mapping.cache.row_count
    is_numbered, sign = all(map(str.isdecimal, class_names)), -1 if mapping.request.options.direction == "lower" else 1
    keys = list(map(get_label_key, classes if classes and is_numbered else class_names))

    def find_top_indices(size: int) -> Indices:
        matrix = sign * np.array([values[:size] for values in scores])
        return np.where(np.isnan(matrix).any(axis=0), -1, matrix.argmax(axis=0))

    if not mapping.is_explicit("label") and label.key not in names.TRUE_LABEL_NAMES:
        index_by_key = {key: index for index, key in enumerate(keys)}
        indices = np.array([*(index_by_key.get(get_label_key(name), -2) for name in label.classes.categories), -1])
        tops = map(find_top_indices, (1000, row_count))  # A mismatch in the first rows is sufficient.
        if all(((indices[label.classes.codes[: len(top)]] == top) | (top < 0)).all() for top in tops):
            others = [column for column in get_label_candidates(mapping)[:10] if column.has_class_subset(label)]
            others = [column for column in others if column.class_count > 2 and not column.has_same_cells(label)]
            if others or row_count >= _LARGE_SAMPLE_SIZE:
                raise _create_predicted_label_error(label, others, "The label has the highest score in every row.")
    columns = mapping.find_columns_by_name(names.PREDICTION_NAMES if is_numbered and not classes else ())
    for column in mapping.cache.load_candidates(columns):
        rows = pl.DataFrame({"index": find_top_indices(row_count), "code": column.classes.codes})
        rows = rows.filter(pl.min_horizontal(pl.all()) >= 0)
        modes = rows.group_by(pl.all()).len().sort("len", "code").unique("index", keep="last").sort("index")
        order = [column.classes.categories[code] for code in modes["code"]]
        is_permutation = 1 < len(modes) == modes["code"].n_unique() < 0.95 * len(rows) <= modes["len"].sum()
        if is_permutation and list(map(get_label_key, order)) != [keys[index] for index in modes["index"]]:
            reason = Message("Column {name!q} shows that the scores are not in the order 0, 1, 2.", name=column.name)
            template = "Set {@classes:{order}}." if len(order) == len(keys) else "List their order in {@classes}."
            raise create_ambiguity_error("classes", reason, Message(template, order=",".join(map(str, order))))


def _create_predicted_label_error(label: Column, others: list[Column], reason: str) -> TaurocError:
    conclusion = Message("Column {name!q} may therefore contain the predicted class.", name=label.name)
    return create_selection_error("label_column", [*others, label], reason, conclusion)


def _are_associated(first: Column, second: Column) -> bool:
    codes = second.classes.codes
    z_score = abs(compute_z_score(first.classes.codes, np.where(codes < 0, np.nan, codes)))
    return len(codes) >= _SMALL_SAMPLE_SIZE and z_score > max(1.7, 0.25 * math.sqrt(len(codes)))


def check_confidence_scores(mapping: ColumnMapping) -> None:
    """Ask for `predicted_column` if the scores may be the confidence in a column of predicted classes."""
    explicit = mapping.roles.get("predicted")
    if not explicit and (mapping.is_explicit("predicted") or names.CORRECTNESS_PATTERN.fullmatch(mapping.label.key)):
        return
    for score in (source.columns[0] for source in mapping.sources if source.kind == "scores"):
        if not (column := explicit or _find_predicted_label_column(mapping, score)):
            continue
        template = "Column {name!q} may be the confidence in the predicted class, not the score of the positive class."
        condition = Message(template, name=score.name)
        if column.class_count > 2:
            hint = Message("If so, provide scores for each class; otherwise set {@predicted_column:none}.")
            raise create_ambiguity_error("score_column", condition, hint)
        if mapping.has_multiple_models and "model" not in mapping.roles:
            hint = Message(
                "If so, store each model with its {@predicted_column}; otherwise set {@predicted_column:none}."
            )
            raise create_ambiguity_error("predicted_column", condition, hint, predicted_column="none")
        if not explicit:
            raise create_yes_no_error("predicted_column", condition, column)


def _find_predicted_label_column(mapping: ColumnMapping, score: Column) -> Column | None:
    """Find predicted classes in which `score` could be the confidence.

    A model with threshold t has a confidence of at least t in its positives and 1 − t in its negatives. The two lowest
    confidences therefore sum to at least 1, and no threshold on them reproduces the predictions.
    """
    models = (source.columns[0] for source in mapping.sources)  # A comparison may have selected the predictions too.
    columns = [x for x in models if x is not score and x.tokens & names.PREDICTION_TOKENS and not x.has_many_values]
    if not (columns := mapping.get_candidate_columns() + columns) or not score.is_graded:
        return None
    scores, selected = score.numbers, None
    if not 0 <= np.fmin.reduce(scores) <= np.fmax.reduce(scores) <= 1:  # Percentages, or missing-value codes.
        scores = np.where(
            np.isin(scores, mapping.request.file_options.missing_codes or names.MISSING_CODES), np.nan, scores
        )
        scores = scores / 100 if np.fmax.reduce(scores) > 1 else scores
    if not 0 <= (min_score := np.fmin.reduce(scores)) <= np.fmax.reduce(scores) <= 1:
        return None
    named = [
        column for column in columns if column.tokens & names.PREDICTION_TOKENS or column.key in ("label", "class")
    ]
    columns = [column for column in named or columns * bool(min_score >= 0.5) if not column.has_many_values]
    if mapping.label.class_count > 2 and not mapping.label.is_binary:
        columns = [column for column in named if column.has_class_subset(mapping.label)]
    for column in mapping.cache.load_candidates(columns):
        codes, classes = column.classes.codes, column.classes.categories
        if len(classes) > 2:  # The highest of k probabilities is at least 1/k, and no other exceeds a half.
            high_count = sum(np.mean(scores[codes == code] > 0.5) > 0.5 for code in range(3))
            is_high = high_count > 1 or min_score >= 1 / len(classes) - PROBABILITY_SUM_TOLERANCE
            is_match = is_high and column.has_class_subset(mapping.label)
        elif len(classes) < 2:
            is_high = column in named and min_score >= 0.5
            is_match = is_high and any(mapping.create_binarizer().is_positive(name) is False for name in classes)
        elif min_score < 0.5 and not _has_unit_minimum_sum(codes, scores):
            continue
        elif threshold := find_separating_threshold(codes, scores):
            if mapping.create_binarizer().is_positive(classes[threshold[0]]) is not False:
                return None  # The scores increase with the positive class.
            is_match = column in named
        else:
            is_covariate = column.tokens & names.COVARIATE_TOKENS
            is_match = column in named or (not is_covariate and _are_associated(column, mapping.label))
        selected = selected or (column if is_match else None)
    return selected


def _has_unit_minimum_sum(codes: Indices, scores: Floats) -> bool:
    """Return whether the lowest scores of the two classes sum to at least 1. The first rows can rule that out."""
    sums = (sum(np.fmin.reduce(scores[:n][codes[:n] == code], initial=1) for code in (0, 1)) for n in (1000, None))
    return all(total > 1 - PROBABILITY_SUM_TOLERANCE for total in sums)


def detect_stacked_models(mapping: ColumnMapping, *, is_comparison: bool) -> ColumnMapping:
    """Find a column whose values scored the same cases. A comparison pivots by it, and an evaluation asks."""
    column, is_explicit = mapping.roles.get("model"), mapping.is_explicit("model")
    key = column and _find_case_key(mapping, column, is_strict=False)
    if not is_explicit:
        mapping, column, key = _find_model_column(mapping, is_comparison=is_comparison)
    if not column or (not is_comparison and column.class_count == 1):
        return mapping.assign_roles(model=None)
    name, pooling = column.reference, Message("To pool the rows, set {@model_column:none}.")
    reason = Message("The values of {name!q} appear to be models or runs on the same cases.", name=column.name)
    hint = Message("To compare them, use compare with {@model_column:{name}}.", name=name)
    if mapping.is_multiclass:
        hint = Message("Multiclass models cannot be stacked. Store each model, then compare them by id.")
    if mapping.is_multiclass or not is_comparison:
        template = "To evaluate one, set {@group_column:{name}}, and {@group} to one of {values!l}."
        selection = (
            "" if is_comparison or is_explicit else Message(template, name=name, values=column.classes.categories)
        )
        raise create_ambiguity_error("model_column", reason, hint, selection, pooling, model_column="none")
    is_conventional = column.key in names.MODEL_NAMES or (key and column.key in names.RUN_NAMES)
    if not is_explicit and (not is_conventional or is_stored_reference(mapping.request.comparison_options.baseline)):
        hint = Message("To compare them, set {@model_column:{name}}.", name=name)
        raise create_ambiguity_error("model_column", reason, hint, pooling, model_column=name)
    if len(mapping.sources) > 1:
        hint = Message("To compare them, list one column in {@score_columns}.")
        raise create_ambiguity_error("score_columns", reason, hint, pooling)
    mapping = replace(mapping, has_multiple_models=True).assign_roles(model=column)
    if mapping.is_explicit("id"):
        return mapping
    return mapping.assign_roles(id=key) if key else _check_pairing_by_position(mapping, column)


def _check_pairing_by_position(mapping: ColumnMapping, model: Column) -> ColumnMapping:
    """Without a case key, equal sequences of labels must show that the cases are the same, or `paired` must be set."""
    paired, has_unique_ids = mapping.request.comparison_options.paired, _has_unique_ids(mapping)
    codes = mapping.label.classes.codes[model.classes.codes == 0]
    periods = range(2, min(_MAX_LABEL_PERIOD, len(codes) // 2) + 1)
    is_regular = np.count_nonzero(np.diff(codes)) <= 1 or any(np.array_equal(codes[n:], codes[:-n]) for n in periods)
    if paired is None and (has_unique_ids or (is_regular and not mapping.is_explicit("model"))):
        template = (
            "No id shows that the values of {name!q} have the same cases. Set {@model_column:{name}}, and "
            "{@paired:true} if each has the same cases in the same order, or {@paired:false} if their cases differ."
        )
        message = Message(template, name=model.reference)
        raise create_ambiguity_error("model_column", message, model_column=model.reference, paired=False)
    if paired is not False and mapping.roles.keys().isdisjoint({"id", "cluster"}):
        for column in mapping.cache.load_candidates(mapping.find_columns_by_name(names.MODEL_NAMES | names.RUN_NAMES)):
            if _has_equal_class_counts(mapping, column):
                reason = Message("Each model's cases appear to repeat for every value of {name!q}.", name=column.name)
                hint = Message("Set {@id_column} to the case ids, or set {@id_column:none} if all cases are distinct.")
                raise create_ambiguity_error("id_column", reason, hint, id_column="none")
    return mapping.assign_roles(id=None) if has_unique_ids and paired else mapping


def _find_model_column(
    mapping: ColumnMapping, *, is_comparison: bool
) -> tuple[ColumnMapping, Column | None, Column | None]:
    """Return the mapping with any warning, the model column, and the column that identifies its cases."""
    named = mapping.find_columns_by_name(names.MODEL_NAMES) + mapping.find_columns_by_name(names.RUN_NAMES)
    unnamed = [x for x in mapping.get_candidate_columns() if x not in named and not x.tokens & names.NON_MODEL_TOKENS]
    unnamed = [column for column in unnamed if not column.has_many_values]
    ids = mapping.roles["id"].get_cells(numeric=False) if unnamed and "id" in mapping.roles else pl.Series([0])
    has_repeated_ids = any((ids == ids.slice(row, 1)).sum() > 1 for row in (0, len(ids) // 2, -1))  # Nearly all repeat.
    if unnamed and not has_repeated_ids:  # The number of models must divide the size of every class.
        divisor = math.gcd(*(int(np.sum(mapping.label.classes.codes == code)) for code in range(2)))
        max_count = max(count for count in range(1, MAX_LEVEL_COUNT + 1) if divisor % count == 0)
        unnamed = [column for column in unnamed if max(2, len(column.preview_values)) <= max_count]
    for column in mapping.cache.load_candidates(named + unnamed):
        if not 2 <= column.class_count <= mapping.cache.row_count // _MIN_CASES_PER_MODEL:
            continue
        is_named, is_balanced = column in named, _has_equal_class_counts(mapping, column)
        if not (is_named or is_balanced or has_repeated_ids):
            continue
        key = _find_case_key(mapping, column, is_strict=not is_named)
        if key and (is_named or key.key not in names.SUBJECT_NAMES):  # A subject may have one row per condition.
            return mapping, column, key
        has_unique_ids = is_balanced and _has_unique_ids(mapping)
        if is_balanced and is_named and (not has_unique_ids or (is_comparison and column.key in names.MODEL_NAMES)):
            return mapping, column, None
        if key or (is_balanced and (is_named or not (has_unique_ids or column.has_scores))):
            reason = Message("The values of {name!q} have equal class counts, and were pooled.", name=column.name)
            hint = Message(
                "If they are models or runs, use compare with {@model_column:{name}}.", name=column.reference
            )
            mapping = mapping.add_warning("pooled_rows", reason, hint)
    return mapping, None, None


def _has_equal_class_counts(mapping: ColumnMapping, column: Column) -> bool:
    label, tolerance = mapping.label, 0.02 * (column.key in names.MODEL_NAMES)  # A model may fail on a few cases.
    codes = (
        column.classes.codes[label.classes.codes == code]
        for code in range(label.class_count)[:_MAX_COUNTED_CLASS_COUNT]
    )
    counts = (np.bincount(levels + np.intp(1), minlength=column.class_count + 1)[1:] for levels in codes)
    return column.class_count > 1 and all(0 < count.min() >= count.max() * (1 - tolerance) for count in counts)


def _find_case_key(mapping: ColumnMapping, model: Column, *, is_strict: bool) -> Column | None:
    """Find a column whose values recur under several models. With `is_strict`, they must recur under nearly all."""
    keys = [mapping.roles[role] for role in ("id", "cluster") if role in mapping.roles]
    is_balanced = _has_equal_class_counts(mapping, model)
    if is_balanced or "model" in mapping.roles or model.key in names.MODEL_NAMES:
        columns = [column for column in mapping.get_unassigned_columns() if not column.tokens & names.OUTPUT_TOKENS]
        keys += [x for x in mapping.cache.load_candidates(columns) if x is not model and not x.has_fractions]
    for key in (key for key in keys if not key.cells.dtype.is_nested()):
        rows = pl.DataFrame({"key": key.cells, "model": model.classes.codes, "label": mapping.label.classes.codes})
        key_count, pair_count = key.cells.n_unique(), rows.n_unique(["key", "model"])
        is_trusted = key is mapping.roles.get("id") and not is_strict  # It may also repeat within a model.
        is_crossed = pair_count >= key_count * max(1.5, 0.8 * model.class_count * is_strict)
        if is_crossed and is_trusted and (is_balanced or "model" in mapping.roles):
            return key
        if is_crossed and (is_trusted or pair_count == len(rows)) and rows.n_unique(["key", "label"]) == key_count:
            return key
    return None


def _has_unique_ids(mapping: ColumnMapping) -> bool:
    """Return whether the id column or a text column has a distinct value in every row."""
    columns = [
        column for column in mapping.cache.load_candidates(mapping.get_unassigned_columns()) if not column.has_scores
    ]
    series = [column.cells for column in columns if column.cells.dtype == pl.String]
    series += [mapping.roles["id"].cells] if "id" in mapping.roles else []
    return any(cells.n_unique() == len(cells) for cells in series)
