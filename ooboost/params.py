"""The one table of parameters, behind the library, the command line and the reference page."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from ooboost import checks
from ooboost.checks import Check, Metric, between, number, one_of, or_function, share, whole
from ooboost.errors import ParameterError
from ooboost.spellings import OTHER_VALUES, suggest

COLUMNS, READING, BINS, LOSS, ENSEMBLE = "Columns", "Reading", "Bins", "Loss", "Ensemble"
TREES, SAMPLING, WATCHING, RESOURCES = "Trees", "Sampling", "Watching", "Resources"
CONTINUING, DEVICE, CLUSTER = "Continuing", "Device", "Cluster"
FOLDS, TUNING, SELECTING = "Folds", "Tuning", "Selecting"

TRAIN_GROUPS = (
    *(COLUMNS, READING, BINS, LOSS, ENSEMBLE, TREES, SAMPLING),
    *(WATCHING, CONTINUING, DEVICE, CLUSTER, RESOURCES),
)
PREPARE_GROUPS = (COLUMNS, READING, BINS, RESOURCES)
INSPECT_GROUPS = (COLUMNS, READING, BINS, LOSS, ENSEMBLE, TREES, SAMPLING, RESOURCES)
SCORE_GROUPS = (READING, RESOURCES)
CV_GROUPS = (*(each for each in TRAIN_GROUPS if each not in (CONTINUING, CLUSTER)), FOLDS)
TUNE_GROUPS, SELECT_GROUPS = (*CV_GROUPS, TUNING), (*CV_GROUPS, SELECTING)
ALL_GROUPS = (*TRAIN_GROUPS, FOLDS, TUNING, SELECTING)

ROLES = ("target", "weight", "offset", "exposure", "group", "time")
# Those that rows need in order to be measured.
MEASURED_ROLES = ROLES[:-1]
# What another library's model may not say of itself, and continuing could not change.
IMPORT_OPTIONS = (
    *MEASURED_ROLES,
    *("missing", "scale_pos_weight", "monotone_constraints", "interaction_constraints"),
)
# The parameter of each loss that has one.
LOSS_SETTINGS = {
    "huber": "huber_slope",
    "quantile": "quantile_alpha",
    "tweedie": "tweedie_variance_power",
}
OBJECTIVES = (
    *("squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"),
    *("binary", "exponential", "multiclass", "lambdarank"),
)
BOOSTERS = ("gbtree", "dart", "forest", "adaboost", "friedman")
METRICS = (
    *("rmse", "mae", "huber", "quantile", "poisson", "gamma", "tweedie", "logloss", "exponential"),
    *("accuracy", "auc", "gini", "average_precision", "ndcg"),
)

DART_SETTINGS = ("rate_drop", "skip_drop", "normalize_type")
SPLITS = ("random", "stratified", "group", "time")
SELECTION_STEPS = ("unused", "duplicates", "shadows")

DEFAULT_ROUNDS = 100
DEFAULT_DEPTH = 6
DEFAULT_LEAVES = 31
DEFAULT_BINS = 255
_DEPTHS = {"forest": 16, "adaboost": 1}
# Defaults that a booster or an objective changes.
_DEFAULTS_OF: dict[Any, dict[str, Any]] = {
    "forest": {"learning_rate": 1.0, "reg_lambda": 0.0, "bootstrap": True}
    | {"cat_l2": 0.0, "cat_penalty": 0.0, "min_cat_samples": 20},
    "adaboost": {"learning_rate": 1.0, "reg_lambda": 0.0, "min_child_weight": 0.0}
    | {"cat_l2": 0.0, "cat_smooth": 0.0},
    **dict.fromkeys(("poisson", "gamma", "tweedie"), {"max_delta_step": 0.7}),  # noqa: RUF024
}


def _param(group: str, default: Any, check: Check, help: str) -> Any:
    return dataclasses.field(
        default=default, metadata={"group": group, "check": check, "help": help}
    )


# fmt: off
@dataclass(frozen=True)
class Params:
    target: Any = _param(COLUMNS, None, checks.COLUMN,
        "The column to predict. Unset, the label of a LIBSVM file.")
    features: tuple[str, ...] | None = _param(COLUMNS, None, checks.NAMES,
        "The columns to learn from, as names or patterns such as ps_*. Unset, all that have no "
        "other role.")
    drop: tuple[str, ...] = _param(COLUMNS, (), checks.NAMES,
        "Columns to leave out, as names or patterns.")
    categorical: tuple[str, ...] = _param(COLUMNS, (), checks.NAMES,
        "Columns whose numbers are codes, as names or patterns. Text is always categorical.")
    weight: Any = _param(COLUMNS, None, checks.COLUMN,
        "The column of row weights. Rows of weight 0 are left out.")
    offset: Any = _param(COLUMNS, None, checks.COLUMN,
        "A column that is added to the margin, in training and in scoring.")
    exposure: Any = _param(COLUMNS, None, checks.COLUMN,
        "A positive column, such as years insured, that multiplies the prediction. It needs a log "
        "link.")
    group: Any = _param(COLUMNS, None, checks.COLUMN,
        "A column of ids whose rows holdouts and folds keep together. For lambdarank and NDCG it "
        "has the queries, and a query's rows must follow one another.")
    time: Any = _param(COLUMNS, None, checks.COLUMN,
        "A column of dates or numbers. Holdouts and folds then take the latest rows.")
    missing: Mapping[str, list[float | str]] | None = _param(COLUMNS, None, checks.SENTINELS,
        "Values that mean missing, such as -1, in all features or by column. The model keeps them.")

    where: str | None = _param(READING, None, checks.TEXT,
        "A SQL condition. Only the rows that meet it are read.")
    format: str | None = _param(READING, None, one_of("csv", "parquet", "libsvm"),
        "The input's format. Unset, it is told from the file.")
    separator: str | None = _param(READING, None, checks.TEXT,
        "The character between CSV fields.")
    decimal: str | None = _param(READING, None, checks.TEXT,
        "The decimal mark in CSV numbers.")
    header: bool | None = _param(READING, None, checks.FLAG,
        "Whether a CSV file has a header. Without one, the columns are f0, f1 and so on.")
    skip_rows: int | None = _param(READING, None, whole(0),
        "Lines to skip at the top of each CSV file.")
    encoding: str | None = _param(READING, None, checks.TEXT,
        "The encoding of CSV files that are not UTF-8.")
    date_format: str | None = _param(READING, None, checks.TEXT,
        "How CSV dates are written, such as %d/%m/%Y.")

    tree_method: str = _param(BINS, "hist", one_of("hist", "exact"),
        "Split between bins, or between any two distinct values. A store that is prepared for "
        "exact keeps raw numbers too, and serves both.")
    max_bins: int = _param(BINS, DEFAULT_BINS, whole(2, 65535),
        "The most bins for a numeric column's values. Above 255, a cell takes two bytes.")
    seed: int = _param(BINS, 0, whole(0, 2**63 - 1),
        "Chooses the rows that place the bins, and the rows and features that trees sample.")

    objective: Any = _param(LOSS, None, or_function(one_of(*OBJECTIVES)),
        "The loss. Unset, two distinct labels mean binary, more text labels multiclass, and other "
        "numbers squared_error.")
    positive_label: Any = _param(LOSS, None, checks.ANYTHING,
        "The class whose probability a binary model gives. Unset, it is 1, true or yes.")
    intercept: float | None = _param(LOSS, None, number(),
        "The starting margin. Unset, the constant with the least loss.")
    scale_pos_weight: float = _param(LOSS, 1.0, between(1e-6, 1e6),
        "A factor on the positive rows' weights in training. Metrics leave it out.")
    quantile_alpha: float = _param(LOSS, 0.5, between(0, 1),
        "The quantile that the objective quantile predicts.")
    huber_slope: float = _param(LOSS, 1.0, number(0, exclusive=True),
        "The error at which the Huber loss turns from squared to linear, in the target's units.")
    tweedie_variance_power: float = _param(LOSS, 1.5, between(1, 2),
        "Near 1, Tweedie is like Poisson, and near 2 like gamma.")

    booster: str = _param(ENSEMBLE, "gbtree", one_of(*BOOSTERS),
        "How trees are fitted and combined. Some change other defaults, as docs/methods.md says.")
    n_estimators: int | None = _param(ENSEMBLE, None, whole(1),
        "Boosting rounds, beside those of init_model. Unset, a new gbtree model chooses its own, "
        f"and other jobs have {DEFAULT_ROUNDS}. A multiclass round grows one tree a class.")
    learning_rate: float = _param(ENSEMBLE, 0.1, number(0, exclusive=True),
        "The factor on each tree's leaf values.")
    rate_drop: float = _param(ENSEMBLE, 0.1, share(may_be_zero=True),
        "The chance that a DART round leaves out an earlier one.")
    skip_drop: float = _param(ENSEMBLE, 0.0, share(may_be_zero=True),
        "The chance that a DART round leaves out none.")
    normalize_type: str = _param(ENSEMBLE, "tree", one_of("tree", "forest"),
        "Whether DART weighs a new round like one of those left out, or like all of them.")

    grow_policy: str = _param(TREES, "depthwise", one_of("depthwise", "leafwise"),
        "Split level by level, or always the leaf that gains most.")
    max_depth: int | None = _param(TREES, None, whole(0),
        f"The most splits from root to leaf; 0 is no limit. Unset, {DEFAULT_DEPTH} depth-wise and "
        "no limit leaf-wise.")
    max_leaves: int | None = _param(TREES, None, whole(0),
        f"The most leaves a tree; 0 is no limit. Unset, {DEFAULT_LEAVES} leaf-wise and no limit "
        "depth-wise.")
    min_child_weight: float = _param(TREES, 1.0, number(0),
        "The least sum of hessians in a child.")
    min_child_samples: int = _param(TREES, 1, whole(0),
        "The least rows in a child, counted exactly. That costs time, unless hessians are equal.")
    reg_lambda: float = _param(TREES, 1.0, number(0),
        "The L2 penalty on leaf values.")
    reg_alpha: float = _param(TREES, 0.0, number(0),
        "The L1 penalty on leaf values.")
    gamma: float = _param(TREES, 0.0, number(0),
        "The least gain that is worth a split.")
    max_delta_step: float = _param(TREES, 0.0, number(0),
        "The largest leaf value, before the learning rate; 0 is no limit. With a log link, it is "
        "0.7 unless set.")
    monotone_constraints: Mapping[str, int] | None = _param(TREES, None, checks.DIRECTIONS,
        "Columns, as names or patterns, with which the prediction may only rise or only fall.")
    interaction_constraints: list[list[str]] | None = _param(TREES, None, checks.NAME_LISTS,
        "Groups of columns. Those on a path through a tree must share a group, or be one column.")
    max_cat_to_onehot: int = _param(TREES, 4, whole(0),
        "A column with at most this many levels is split one level against the rest, not by sets.")
    max_cat_threshold: int = _param(TREES, 32, whole(1, 1024),
        "The most levels that a set split picks out.")
    min_cat_samples: int = _param(TREES, 100, whole(1),
        "The least rows on each side of a set split, and between the sets that are tried.")
    cat_smooth: float = _param(TREES, 10.0, number(0),
        "Added to a level's hessians when levels are ranked. A level with fewer rows than this in "
        "a node follows missing.")
    cat_l2: float = _param(TREES, 10.0, number(0),
        "A further L2 penalty in the gain of splits on columns with many levels.")
    cat_penalty: float = _param(TREES, 1.0, number(0),
        "How much of a split's gain on many levels is put down to luck, and taken off. 0 is none.")

    subsample: float = _param(SAMPLING, 1.0, share(),
        "The chance that a row takes part in a round.")
    sampling_method: str = _param(SAMPLING, "uniform", one_of("uniform", "gradient"),
        "With gradient, rows with larger gradients are drawn more often, and weigh less.")
    bootstrap: bool = _param(SAMPLING, False, checks.FLAG,
        "Draw rows with replacement, each subsample times on average.")
    colsample_bytree: float = _param(SAMPLING, 1.0, share(),
        "The share of the features that a tree may use.")
    colsample_bylevel: float = _param(SAMPLING, 1.0, share(),
        "The share of the tree's features that each depth may use.")
    colsample_bynode: float = _param(SAMPLING, 1.0, share(),
        "The share of the depth's features that each node may use.")

    valid: Any = _param(WATCHING, None, checks.ANYTHING,
        "Data to measure after each round. In Python, a dict names several sets.")
    valid_where: str | None = _param(WATCHING, None, checks.TEXT,
        "A SQL condition that picks the validation rows. Unset, where applies to them too.")
    metrics: tuple[Metric, ...] = _param(WATCHING, (), checks.metrics(*METRICS),
        "What to measure: on the validation data, or else on the training rows. Unset, the loss.")
    early_stopping_rounds: int | None = _param(WATCHING, None, whole(1),
        "Stop after this many rounds without a better last metric on the last validation set or "
        "the held-out rows, and keep the best round.")
    callbacks: tuple[Callable[..., Any], ...] = _param(WATCHING, (), checks.FUNCTIONS,
        "Called after each round. One may change the learning rate, or return True to stop.")

    init_model: Any = _param(CONTINUING, None, checks.MODEL,
        "A model to add rounds to. Its parameters and columns become the defaults.")
    checkpoint: str | None = _param(CONTINUING, None, checks.PATH,
        "A folder to keep the bins and the finished rounds in. The same job picks up from there.")

    n_folds: int | None = _param(FOLDS, None, whole(2, 100),
        "Unset, 5 for cv. The other jobs take fewer the more rows there are, down to one holdout.")
    split: str | None = _param(FOLDS, None, one_of(*SPLITS),
        "How rows are dealt to folds. Unset, by time or else group where there is such a column, "
        "and otherwise stratified for classes.")

    n_trials: int | None = _param(TUNING, None, whole(1),
        "The trials to reach, a resumed study's included. Unset, 40, or with timeout no limit.")
    timeout: float | None = _param(TUNING, None, number(0, exclusive=True),
        "Seconds after which the search ends. The first trial is always completed.")
    space: Mapping[str, Any] | None = _param(TUNING, None, checks.SPACE,
        "What to search, in the place of the usual space. Parameters that you set are left alone.")
    study: str | None = _param(TUNING, None, checks.PATH,
        "A file to keep the trials in. The same job picks up from there.")

    steps: tuple[str, ...] = _param(SELECTING, SELECTION_STEPS, checks.any_of(*SELECTION_STEPS),
        "The tests that a feature must pass.")
    max_correlation: float = _param(SELECTING, 0.999, between(0.5, 1),
        "Above this, two features are duplicates.")
    n_shuffles: int = _param(SELECTING, 9, whole(1, 1000),
        "The fits beside shuffled copies. A feature must beat those of its kind in a third.")

    device: str = _param(DEVICE, "cpu", one_of("cpu", "cuda"),
        "Where rows are swept. The model is the same.")
    device_memory: int | None = _param(DEVICE, None, checks.SIZE,
        "The bound on the GPU's memory. Unset, 80% of what is free.")

    client: Any = _param(CLUSTER, None, checks.CLIENT,
        "The Dask cluster whose workers share the files.")
    workers: int | None = _param(CLUSTER, None, whole(1, 10_000),
        "How many of the cluster's workers to use. Without client, it starts so many on this "
        "machine.")

    memory: int | None = _param(RESOURCES, None, checks.SIZE,
        "The bound on peak resident memory; 1GB is 1024MB. Unset, half of what is free.")
    work_dir: str | None = _param(RESOURCES, None, checks.PATH,
        "The folder for temporary files. Unset, the system's, unless that one is in RAM.")
    n_threads: int | None = _param(RESOURCES, None, whole(1, 1024),
        "Threads to use. Unset, as many as the process has CPUs.")
    verbose: bool = _param(RESOURCES, False, checks.FLAG,
        "Show progress on standard error.")
    # fmt: on

    @property
    def n_rounds(self) -> int:
        return self.n_estimators or DEFAULT_ROUNDS

    @property
    def chooses_rounds(self) -> bool:
        can_measure = bool(self.metrics) or not callable(self.objective)
        is_new = self.booster == "gbtree" and self.init_model is None
        return self.n_estimators is None and is_new and can_measure

    @property
    def depth_limit(self) -> int:
        """0 is no limit."""
        usual = _DEPTHS.get(self.booster, DEFAULT_DEPTH)
        policy_default = usual if self.grow_policy == "depthwise" else 0
        return policy_default if self.max_depth is None else self.max_depth

    @property
    def leaf_limit(self) -> int:
        """0 is no limit."""
        policy_default = DEFAULT_LEAVES if self.grow_policy == "leafwise" else 0
        return policy_default if self.max_leaves is None else self.max_leaves

    @property
    def draws_by_gradient(self) -> bool:
        return self.sampling_method == "gradient" and self.subsample < 1

    @property
    def roles(self) -> dict[str, Any]:
        return {role: getattr(self, role) for role in ROLES}

    def without_reading(self) -> Params:
        """For a store's files, which are read with the store's own options."""
        return dataclasses.replace(self, **Params().of_groups(READING))

    def tree_width(self, n_outputs: int) -> int:
        """The outputs that one tree serves."""
        return n_outputs if self.booster in ("forest", "adaboost") else 1

    def of_groups(self, *groups: str) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields_of(groups)}


def kept_params(params: Params) -> dict[str, Any]:
    """Those that a model keeps. Its columns and objective are kept in other ways."""
    kept = params.of_groups(BINS, ENSEMBLE, TREES, SAMPLING)
    kept |= {name: getattr(params, name) for name in ("scale_pos_weight", *LOSS_SETTINGS.values())}
    return kept | {"metrics": [each for each in params.metrics if isinstance(each, str)]}


def asks_for_cluster(options: Mapping[str, Any]) -> bool:
    return any(options.get(field.name) is not None for field in fields_of([CLUSTER]))


def fields_of(groups: Collection[str]) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(Params) if field.metadata["group"] in groups]


def settle(given: Mapping[str, Any], groups: Collection[str], job: str) -> Params:
    """Checks the parameters of a job. None stands for the default."""
    known = {field.name: field.metadata["check"] for field in fields_of(groups)}
    settled = {}
    for name, value in given.items():
        if name not in known:
            raise ParameterError(f"{job} has no parameter {name!r}.{suggest(name, known)}")
        if value is None:
            continue
        try:
            settled[name] = known[name].settle(value)
        except (ValueError, TypeError, OverflowError):
            expects, ours = known[name].expects, OTHER_VALUES.get(f"{name}={value}")
            advice = f" Did you mean {ours}?" if ours else ""
            raise ParameterError(f"{name} must be {expects}, not {value!r}.{advice}") from None
    for chosen in (settled.get("booster"), settled.get("objective")):
        settled = _DEFAULTS_OF.get(chosen if isinstance(chosen, str) else None, {}) | settled
    return Params(**settled)
