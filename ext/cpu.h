/* What Cython cannot say: per-CPU dispatch, prefetching and vectors. */
#ifndef OOBOOST_CPU_H
#define OOBOOST_CPU_H

#include <stdint.h>
#include <string.h>

#if __GNUC__ >= 12
#define OOB_WIDEST "arch=x86-64-v4",
#else
#define OOB_WIDEST
#endif
/* Clang refuses to clone a function that Cython has marked as perhaps unused. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define OOB_DISPATCHED __attribute__((target_clones(OOB_WIDEST "avx2", "default")))
#else
#define OOB_DISPATCHED
#endif
#define OOB_INLINED __attribute__((always_inline))
#define OOB_OUTLINED __attribute__((noinline))
/* Functions in a .pxd file have to be declared inline, even the outlined ones. */
#pragma GCC diagnostic ignored "-Wattributes"

#define oob_prefetch(address) __builtin_prefetch((address), 0, 3)
#define oob_prefetch_far(address) __builtin_prefetch((address), 0, 2)

/* For memory that is about to be read and then written. In a mapped file, a read would map a large
   page read-only, and then each small page in it would fault again. */
static inline void oob_claim(void *start, int64_t n_bytes) {
    for (uintptr_t at = (uintptr_t)start; at < (uintptr_t)start + n_bytes; at = (at | 4095) + 1)
        __atomic_fetch_add((volatile uint8_t *)at, 0, __ATOMIC_RELAXED);
}

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "ooboost's kernels and file formats are little-endian"
#endif

typedef int64_t oob_pair __attribute__((vector_size(16), aligned(8), may_alias));
#define oob_load_pair(address) (*(const oob_pair *)(address))
#define oob_add_pair(address, pair) (*(oob_pair *)(address) += (pair))

/* Writes the running totals, from `total` on, and leaves the last there. */
static inline OOB_INLINED void oob_add_up_pairs(
    const int64_t *pairs, int64_t size, int64_t *total, int64_t *totals) {
    oob_pair running = oob_load_pair(total);
#pragma GCC unroll 4
    for (int64_t index = 0; index < size; index++)
        ((oob_pair *)totals)[index] = running += oob_load_pair(pairs + 2 * index);
    *(oob_pair *)total = running;
}

typedef uint8_t oob_eight __attribute__((vector_size(16), aligned(1), may_alias));
#ifdef __clang__
#define oob_shuffle __builtin_shufflevector
#else
#define oob_shuffle __builtin_shuffle
#endif

/* For each set of eight bits, the shuffle that brings those 16-bit lanes to the front. */
static uint8_t oob_shuffles[256][16];

__attribute__((constructor)) static void oob_fill_shuffles(void) {
    for (int mask = 0; mask < 256; mask++)
        for (int lane = 0, filled = 0; lane < 8; lane++)
            if (mask >> lane & 1) {
                oob_shuffles[mask][filled++] = 2 * lane;
                oob_shuffles[mask][filled++] = 2 * lane + 1;
            }
}

/* Deals eight rows to two sides, by a bit each, and returns how many went left. It writes eight
   places on each side, and `left` may overlap `rows`. */
static inline OOB_INLINED int oob_deal_eight(
    const uint16_t *rows, uint32_t goes_left, uint16_t *left, uint16_t *right) {
    oob_eight eight = *(const oob_eight *)rows;
    *(oob_eight *)left = oob_shuffle(eight, *(oob_eight *)oob_shuffles[goes_left]);
    *(oob_eight *)right = oob_shuffle(eight, *(oob_eight *)oob_shuffles[goes_left ^ 255]);
    return __builtin_popcount(goes_left);
}

/* Lists the rows, from `first` on, at which eight numbers are odd, and returns how many are. It
   writes eight places. */
static inline OOB_INLINED int oob_list_odd(const uint16_t *numbers, uint16_t first, uint16_t *rows) {
    typedef uint16_t lanes __attribute__((vector_size(16)));
    const uint64_t *words = (const uint64_t *)numbers, lows = 0x0001000100010001;
    uint32_t is_odd = ((words[0] & lows) | (words[1] & lows) << 4) * 0x0001000200040008 >> 48;
    lanes all = (lanes){0, 1, 2, 3, 4, 5, 6, 7} + first;
    *(oob_eight *)rows = oob_shuffle((oob_eight)all, *(oob_eight *)oob_shuffles[is_odd & 255]);
    return __builtin_popcount(is_odd & 255);
}

#endif
