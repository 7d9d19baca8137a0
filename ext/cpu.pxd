from libc.stdint cimport int64_t, uint16_t, uint32_t


cdef extern from "cpu.h" nogil:
    # These return types are `void` with an attribute, which Cython has no syntax for.
    # A dispatched function is compiled for several CPUs, and one is chosen at load time.
    ctypedef void dispatched "OOB_DISPATCHED void"
    # An inlined function is specialized for the constant arguments of each call.
    ctypedef void inlined "OOB_INLINED void"
    # An outlined function has the registers to itself.
    ctypedef void outlined "OOB_OUTLINED void"

    ctypedef struct Pair "oob_pair":
        pass

    void prefetch "oob_prefetch"(const void* address)
    void prefetch_far "oob_prefetch_far"(const void* address)  # into L2, but not L1
    void claim "oob_claim"(void* start, int64_t n_bytes)
    Pair load_pair "oob_load_pair"(const int64_t* address)
    void add_pair "oob_add_pair"(int64_t* address, Pair pair)
    void add_up_pairs "oob_add_up_pairs"(
        const int64_t* pairs, int64_t size, int64_t* total, int64_t* totals)
    int deal_eight "oob_deal_eight"(
        const uint16_t* rows, uint32_t goes_left, uint16_t* left, uint16_t* right)
    int list_odd "oob_list_odd"(const uint16_t* numbers, uint16_t first, uint16_t* rows)
