"""Finds the distinct values of an Arrow string view array, which Arrow itself must copy first."""
import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy


cdef enum:
    INLINE_BYTES = 12
    FIRST_BITS = 8


# `head` is the length and the first four bytes. `tail` is the next eight, padded with zeros, or
# for longer text its buffer and offset.
cdef struct View:
    uint64_t head
    uint64_t tail


cdef inline const uint8_t* text_of(View view, const uint64_t* buffers) noexcept nogil:
    return <const uint8_t*>buffers[<uint32_t>view.tail] + (view.tail >> 32)


cdef inline uint64_t stir(uint64_t state, uint64_t word) noexcept nogil:
    state = (state ^ word) * 0x9e3779b97f4a7c15ULL
    return state ^ (state >> 29)


cdef inline uint64_t hash_of(View view, const uint64_t* buffers) noexcept nogil:
    cdef int64_t start = 4, size = <uint32_t>view.head
    cdef uint64_t word, state = stir(0, view.head)
    if size <= INLINE_BYTES:
        return stir(state, view.tail)
    while start < size:
        memcpy(&word, text_of(view, buffers) + min(start, size - 8), 8)
        state = stir(state, word)
        start += 8
    return state


cdef inline bint is_same(View first, View second, const uint64_t* buffers) noexcept nogil:
    cdef int64_t size = <uint32_t>first.head
    if first.head != second.head or size <= INLINE_BYTES:
        return (first.head == second.head) & (first.tail == second.tail)
    return memcmp(text_of(first, buffers), text_of(second, buffers), size) == 0


cdef inline int32_t* find_slot(
    View view, int32_t* slots, int bits, const View* distinct, const uint64_t* buffers
) noexcept nogil:
    cdef uint64_t slot = hash_of(view, buffers) >> (64 - bits)
    while slots[slot] >= 0 and not is_same(view, distinct[slots[slot]], buffers):
        slot = (slot + 1) & ((<uint64_t>1 << bits) - 1)
    return slots + slot


def encode(const uint64_t[::1] words, const uint8_t[::1] is_valid, const uint64_t[::1] addresses):
    """Each row's code, or -1 for a null, and the views of the codes. No array may be empty."""
    cdef int64_t row, n_rows = is_valid.shape[0]
    cdef int32_t code, n_distinct = 0
    cdef int bits = FIRST_BITS
    codes, found = np.empty(n_rows, np.int32), np.empty(2 * n_rows, np.uint64)
    cdef int32_t[::1] code_of = codes, slots = np.full(1 << bits, -1, np.int32)
    cdef uint64_t[::1] found_words = found
    cdef View* distinct = <View*>&found_words[0]
    cdef const View* views = <const View*>&words[0]
    cdef const uint64_t* buffers = &addresses[0]
    cdef int32_t* slot
    with nogil:
        for row in range(n_rows):
            code_of[row] = -1
            if not is_valid[row]:
                continue
            slot = find_slot(views[row], &slots[0], bits, distinct, buffers)
            if slot[0] >= 0:
                code_of[row] = slot[0]
                continue
            distinct[n_distinct] = views[row]
            code_of[row] = slot[0] = n_distinct
            n_distinct += 1
            if 4 * n_distinct > slots.shape[0]:
                bits += 2
                with gil:
                    slots = np.full(<int64_t>1 << bits, -1, np.int32)
                for code in range(n_distinct):
                    find_slot(distinct[code], &slots[0], bits, distinct, buffers)[0] = code
    return codes, found[:2 * n_distinct]
