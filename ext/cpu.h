/* What Cython cannot say: per-CPU dispatch, prefetching and intrinsics. */
#ifndef OOBOOST_CPU_H
#define OOBOOST_CPU_H

#include <stdint.h>
#include <string.h>

#if __GNUC__ >= 12
#define OOB_WIDEST "arch=x86-64-v4",
#else
#define OOB_WIDEST
#endif
#if defined(__x86_64__) && defined(__GLIBC__)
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

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "ooboost's kernels and file formats are little-endian"
#endif

typedef int64_t oob_pair __attribute__((vector_size(16), aligned(8), may_alias));
#define oob_load_pair(address) (*(const oob_pair *)(address))
#define oob_add_pair(address, pair) (*(oob_pair *)(address) += (pair))

#ifdef __x86_64__
#include <immintrin.h>

static uint8_t oob_shuffles[256][16];

__attribute__((constructor)) static void oob_fill_shuffles(void) {
    for (int mask = 0; mask < 256; mask++)
        for (int lane = 0, filled = 0; lane < 8; lane++)
            if (mask >> lane & 1) {
                oob_shuffles[mask][filled++] = 2 * lane;
                oob_shuffles[mask][filled++] = 2 * lane + 1;
            }
}

__attribute__((target("ssse3,popcnt"), unused)) static int64_t oob_deal_ssse3(
    uint16_t *rows, const uint8_t *goes_left, int64_t n_rows, uint16_t *right) {
    int64_t n_left = 0;
    for (int64_t done = 0; done < n_rows; done += 8) {
        unsigned mask = goes_left[done >> 3];
        __m128i eight = _mm_loadu_si128((__m128i *)(rows + done));
        __m128i pick_left = _mm_loadu_si128((__m128i *)oob_shuffles[mask]);
        __m128i pick_right = _mm_loadu_si128((__m128i *)oob_shuffles[mask ^ 255]);
        _mm_storeu_si128((__m128i *)(rows + n_left), _mm_shuffle_epi8(eight, pick_left));
        _mm_storeu_si128((__m128i *)(right + done - n_left), _mm_shuffle_epi8(eight, pick_right));
        n_left += __builtin_popcount(mask);
    }
    return n_left;
}
#endif

/* Deals rows, eight at a time, to the front of `rows` or to `right`, by a bit each. Returns how
   many it dealt, which is none on a CPU without byte shuffles. */
static inline int64_t oob_deal_eights(
    uint16_t *rows, const uint8_t *goes_left, int64_t n_rows, uint16_t *right, int64_t *n_left) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("ssse3") && __builtin_cpu_supports("popcnt")) {
        *n_left = oob_deal_ssse3(rows, goes_left, n_rows & ~7, right);
        return n_rows & ~7;
    }
#endif
    *n_left = 0;
    return 0;
}

#endif
