from libc.stdint cimport int64_t, uint64_t


cdef extern from "rules.h" nogil:
    ctypedef struct Derivatives "oob_derivatives":
        double gradient
        double hessian

    const double ROUNDER "OOB_ROUNDER"

    int64_t bits_of "oob_bits"(double value)
    int64_t nearest_integer "oob_round"(double value)
    int64_t round_hessian "oob_round_hessian"(double value)
    double exp "oob_exp"(double x)
    double log "oob_log"(double x)
    double sigmoid "oob_sigmoid"(double margin)
    Derivatives squared_derivatives "oob_squared_derivatives"(double margin, double label)
    Derivatives logistic_derivatives "oob_logistic_derivatives"(double margin, double label)
    Derivatives softmax_derivatives "oob_softmax_derivatives"(
        double share, double is_label, double damping)
    double squared_loss "oob_squared_loss"(double margin, double label)
    double logistic_loss "oob_logistic_loss"(double margin, double label)
    uint64_t draw "oob_hash"(uint64_t key, uint64_t value)
    double draw_share "oob_draw_share"(uint64_t key, uint64_t value)
