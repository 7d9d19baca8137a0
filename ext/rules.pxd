from libc.stdint cimport int64_t, uint64_t


cdef extern from "rules.h" nogil:
    const double ROUNDER "OOB_ROUNDER"

    int64_t bits_of "oob_bits"(double value)
    int64_t nearest_integer "oob_round"(double value)
    int64_t round_hessian "oob_round_hessian"(double value)
    double exp "oob_exp"(double x)
    double log "oob_log"(double x)
    uint64_t draw "oob_hash"(uint64_t key, uint64_t value)
    double draw_share "oob_draw_share"(uint64_t key, uint64_t value)
