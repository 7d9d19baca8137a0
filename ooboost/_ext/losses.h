/* Each built-in loss for one row. Like rules.h, it is for a GPU compiler too. */
#ifndef OOBOOST_LOSSES_H
#define OOBOOST_LOSSES_H

#ifndef OOBOOST_RULES_H
#include "rules.h"
#endif

#define OOB_LEAST_HESSIAN 1e-16
#define OOB_LEAST_LOG_ARGUMENT 1e-300

/* Mirrors Loss in ooboost/objectives.py, and the rules in ooboost/growing/shard.py. */
enum {
    OOB_SQUARED, OOB_LOGISTIC, OOB_SOFTMAX, OOB_ABSOLUTE, OOB_HUBER, OOB_QUANTILE, OOB_POISSON,
    OOB_GAMMA, OOB_TWEEDIE, OOB_EXPONENTIAL, OOB_LAMBDARANK, OOB_CUSTOM, OOB_MEANS, OOB_VOTES
};

typedef struct {
    double gradient, hessian;
} oob_derivatives;

OOB_RULE oob_derivatives oob_floor_hessian(double gradient, double hessian) {
    oob_derivatives result = {gradient, hessian < OOB_LEAST_HESSIAN ? OOB_LEAST_HESSIAN : hessian};
    return result;
}

OOB_RULE double oob_sigmoid(double margin) { return 1.0 / (1.0 + oob_exp(-margin)); }

OOB_RULE double oob_clip(double value, double limit) {
    return value < -limit ? -limit : value > limit ? limit : value;
}

/* For a loss with one margin. Where its leaves are refitted, 1 stands in for the hessian. */
OOB_RULE oob_derivatives oob_derive(int loss, double setting, double margin, double label) {
    double error = margin - label, first, second;
    switch (loss) {
    case OOB_LOGISTIC:
        /* Both probabilities come from the odds, so neither loses digits to 1 - p. */
        second = oob_exp(-margin);
        first = 1.0 / (1.0 + second);
        second *= first;
        return oob_floor_hessian(first * (1.0 - label) - second * label, first * second);
    case OOB_ABSOLUTE:
        return oob_floor_hessian(error > 0 ? 1.0 : error < 0 ? -1.0 : 0.0, 1.0);
    case OOB_HUBER:
        return oob_floor_hessian(oob_clip(error, setting), 1.0);
    case OOB_QUANTILE:
        return oob_floor_hessian(error > 0 ? 1.0 - setting : error < 0 ? -setting : 0.0, 1.0);
    case OOB_POISSON:
        first = oob_exp(margin);
        return oob_floor_hessian(first - label, first);
    case OOB_GAMMA:
        first = label * oob_exp(-margin);
        return oob_floor_hessian(1.0 - first, first);
    case OOB_TWEEDIE:
        first = label * oob_exp((1.0 - setting) * margin);
        second = oob_exp((2.0 - setting) * margin);
        return oob_floor_hessian(second - first, (setting - 1.0) * first + (2.0 - setting) * second);
    case OOB_EXPONENTIAL:
        first = 1.0 - 2.0 * label;
        second = oob_exp(first * margin);
        return oob_floor_hessian(first * second, second);
    default:
        return oob_floor_hessian(error, 1.0);
    }
}

/* As a metric reports it. Squared errors and deviances are twice what `oob_derive` derives. */
OOB_RULE double oob_loss(int loss, double setting, double margin, double label) {
    double error = margin - label, size = error < 0 ? -error : error, first, second;
    double log_label = oob_log(label < OOB_LEAST_LOG_ARGUMENT ? OOB_LEAST_LOG_ARGUMENT : label);
    switch (loss) {
    case OOB_LOGISTIC:
        first = margin > 0.0 ? margin : 0.0;
        return (first - margin * label) + oob_log(1.0 + oob_exp(margin > 0.0 ? -margin : margin));
    case OOB_ABSOLUTE:
        return size;
    case OOB_HUBER:
        first = size < setting ? size : setting;
        return first * (size - first / 2);
    case OOB_QUANTILE:
        return size * (error > 0 ? 1.0 - setting : setting);
    case OOB_POISSON:
        return 2 * (label * (log_label - margin - 1.0) + oob_exp(margin));
    case OOB_GAMMA:
        return 2 * (margin - log_label + label * oob_exp(-margin) - 1.0);
    case OOB_TWEEDIE:
        first = 1.0 - setting;
        second = 2.0 - setting;
        return 2 * (label * (oob_exp(first * log_label) / second - oob_exp(first * margin)) / first
                    + oob_exp(second * margin) / second);
    case OOB_EXPONENTIAL:
        return oob_exp((1.0 - 2.0 * label) * margin);
    default:
        return error * error;
    }
}

/* `damping` is K / (K - 1) for K classes: the K trees of a round each move every probability. */
OOB_RULE oob_derivatives oob_softmax_derivatives(double share, double is_label, double damping) {
    return oob_floor_hessian(share - is_label, damping * share * (1.0 - share));
}

#define OOB_MOST_TIMES 12

/* How often a row is in a sample, for a draw from 0 up to 1. `chances` are those of its being there
   at least once, at least twice, and so on. */
OOB_RULE double oob_times_drawn(double draw, const double *chances, int most_times) {
    double times = 0.0;
    for (int count = 0; count < most_times; count++) times += draw < chances[count] ? 1.0 : 0.0;
    return times;
}

#endif
