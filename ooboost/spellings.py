"""What XGBoost, LightGBM and CatBoost call our parameters and their values."""

from __future__ import annotations

from collections.abc import Collection

from ooboost.errors import did_you_mean

_OTHER_SPELLINGS = {
    "booster": "boosting boosting_type",
    "categorical": "cat_features categorical_feature enable_categorical",
    "colsample_bylevel": "rsm",
    "colsample_bynode": "feature_fraction_bynode max_features",
    "colsample_bytree": "feature_fraction sub_feature",
    "device": "device_type task_type",
    "early_stopping_rounds": "early_stopping early_stopping_round n_iter_no_change",
    "gamma": "min_gain_to_split min_split_gain min_split_loss",
    "group": "group_column group_id qid",
    "init_model": "xgb_model input_model",
    "intercept": "base_score",
    "learning_rate": "eta shrinkage_rate",
    "max_bins": "border_count max_bin",
    "max_depth": "depth",
    "max_leaves": "max_leaf_nodes num_leaves",
    "metrics": "eval_metric metric",
    "min_cat_samples": "min_data_per_group",
    "min_child_samples": "min_data_in_leaf min_samples_leaf",
    "min_child_weight": "min_sum_hessian_in_leaf",
    "n_estimators": "iterations max_iter num_boost_round num_iterations num_round num_trees",
    "n_folds": "cv fold_count n_splits nfold",
    "n_threads": "n_jobs nthread num_threads thread_count",
    "objective": "loss loss_function",
    "offset": "base_margin baseline init_score",
    "rate_drop": "drop_rate",
    "reg_alpha": "alpha lambda_l1",
    "reg_lambda": "l2_leaf_reg lambda lambda_l2",
    "seed": "random_seed random_state",
    "sampling_method": "bootstrap_type data_sample_strategy",
    "separator": "delimiter sep",
    "subsample": "bagging_fraction sub_row",
    "target": "label label_column y",
    "valid": "eval_set evals valid_sets",
    "weight": "sample_weight weight_column",
}
OTHER_VALUES = {
    "booster=gbdt": "gbtree",
    "booster=rf": "forest",
    "device=gpu": "cuda",
    "grow_policy=lossguide": "leafwise",
    "max_depth=-1": "0, for no limit",
    "metrics=binary_logloss": "logloss",
    "metrics=mlogloss": "logloss",
    "metrics=multi_logloss": "logloss",
    "sampling_method=goss": "gradient",
    "sampling_method=gradient_based": "gradient",
    "objective=binary:logistic": "binary",
    "objective=binary:logitraw": "binary",
    "objective=count:poisson": "poisson",
    "objective=multi:softmax": "multiclass",
    "objective=multi:softprob": "multiclass",
    "objective=rank:ndcg": "lambdarank",
    "objective=reg:absoluteerror": "absolute_error",
    "objective=reg:gamma": "gamma",
    "objective=reg:pseudohubererror": "huber",
    "objective=reg:quantileerror": "quantile",
    "objective=reg:tweedie": "tweedie",
    "objective=regression_l1": "absolute_error",
    "objective=reg:squarederror": "squared_error",
    "objective=regression": "squared_error",
}


def suggest(name: str, known: Collection[str]) -> str:
    """A sentence that points from an unknown name to ours, or nothing."""
    for ours, theirs in _OTHER_SPELLINGS.items():
        if name in theirs.split() and ours in known:
            return f" Did you mean {ours!r}?"
    return did_you_mean(name, known, cutoff=0.8)
