"""Refuses parameters that do not go together, so that none is silently without effect."""

from __future__ import annotations

from collections.abc import Mapping

from ooboost.errors import ParameterError
from ooboost.objectives import Loss
from ooboost.params import DART_SETTINGS, LOSS_SETTINGS, Params

_LOSSES_OF = {
    "forest": (Loss.squared_error, Loss.binary, Loss.multiclass),
    "adaboost": (Loss.binary, Loss.multiclass),
    "friedman": tuple(each for each in Loss if each not in (Loss.lambdarank, Loss.custom)),
}
# What a booster has no use for, with the value that does nothing.
_NOT_FOR: dict[str, dict[str, float | None]] = {
    "forest": {"learning_rate": 1.0, "intercept": None},
    "adaboost": {"reg_lambda": 0.0, "reg_alpha": 0.0, "max_delta_step": 0.0},
}


def check_suitability(
    params: Params, loss: Loss | None, n_outputs: int, roles: Mapping[str, str | None]
) -> None:
    """Without a loss, it checks what holds whichever one the target calls for."""
    booster, plain = params.booster, Params()
    name = loss.name if loss else "unset"
    changed = {
        each
        for each in (*DART_SETTINGS, *LOSS_SETTINGS.values())
        if getattr(params, each) != getattr(plain, each)
    }
    for owner, setting in LOSS_SETTINGS.items():
        _refuse(setting in changed and name != owner, f"{setting} is for objective={owner!r}.")
    for setting in changed.intersection(DART_SETTINGS):
        _refuse(booster != "dart", f"{setting} is for booster='dart'.")
    for setting, neutral in _NOT_FOR.get(booster, {}).items():
        _refuse(getattr(params, setting) != neutral, f"booster={booster!r} takes no {setting}.")
    _refuse(
        roles.get("exposure") and not (loss and (loss.has_log_link or loss is Loss.custom)),
        f"exposure needs the objective poisson, gamma or tweedie, and it is {name}.",
    )
    _refuse(roles.get("offset") and booster in _NOT_FOR, f"booster={booster!r} takes no offset.")
    _refuse(loss is Loss.lambdarank and not roles.get("group"), "lambdarank needs a group column.")
    is_on_gpu = params.device == "cuda"
    _refuse(
        is_on_gpu and params.tree_method == "exact", "device='cuda' cannot use tree_method='exact'."
    )
    _refuse(params.device_memory and not is_on_gpu, "device_memory is for device='cuda'.")
    if params.sampling_method == "gradient":
        method = "sampling_method='gradient'"
        _refuse(params.subsample == 1, f"{method} needs a subsample below 1.")
        _refuse(booster in _NOT_FOR, f"booster={booster!r} cannot use {method}.")
        _refuse(params.bootstrap or is_on_gpu, f"{method} cannot go with bootstrap or a GPU.")
    if loss is None:
        return
    losses = _LOSSES_OF.get(booster, tuple(Loss))
    _refuse(
        loss not in losses,
        f"booster={booster!r} cannot use the objective {name}. It takes "
        f"{', '.join(each.name for each in losses)}.",
    )
    _refuse(
        params.scale_pos_weight != 1 and not loss.has_two_classes,
        f"scale_pos_weight is for the objectives binary and exponential, and this is {name}.",
    )
    if n_outputs > 1:
        several = "cannot be used with a margin for each class."
        _refuse(
            any((params.monotone_constraints or {}).values()), f"monotone_constraints {several}"
        )
        _refuse(roles.get("offset") or roles.get("exposure"), f"An offset or exposure {several}")
        _refuse(
            params.tree_method == "exact" and booster in _NOT_FOR,
            f"tree_method='exact' with booster={booster!r} {several} Raise max_bins instead.",
        )


def _refuse(is_wrong: object, message: str) -> None:
    if is_wrong:
        raise ParameterError(message)
