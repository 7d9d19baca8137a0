/* Runs CUDA kernels on one CPU thread. A block's threads are fibers, which take turns at barriers. */
#include <stdint.h>
#include <string.h>
#include <ucontext.h>

#include <functional>
#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static

static struct { unsigned x, y; } threadIdx, blockIdx, blockDim, gridDim;
static void *scheduler[5], *fibers[1024][5];
static bool exists[1024], has_ended[1024];
static char stacks[1024][1 << 15];
static std::function<void()> body;

/* Unlike swapcontext, these make no system call. */
__attribute__((noipa)) static void jump(void **to) { __builtin_longjmp(to, 1); }
__attribute__((noipa)) static void swap(void **from, void **to) {
    if (!__builtin_setjmp(from)) jump(to);
}

static void __syncthreads() { swap(fibers[threadIdx.x], scheduler); }

template <typename T> static T atomicAdd(T *at, T value) { return std::exchange(*at, *at + value); }
template <typename T> static T atomicMax(T *at, T value) {
    return std::exchange(*at, *at > value ? *at : value);
}

static void run_fiber() {
    for (;;) {
        __syncthreads();
        body();
        has_ended[threadIdx.x] = true;
    }
}

__attribute__((noipa)) static void make_fiber(unsigned thread) {
    static ucontext_t start;
    getcontext(&start);
    start.uc_stack = {stacks[thread], 0, sizeof stacks[thread]};
    makecontext(&start, run_fiber, 0);
    threadIdx.x = thread;
    if (!__builtin_setjmp(scheduler)) setcontext(&start);
}

/* Says whether the threads kept together. They go in another order after each barrier. */
static bool run_block() {
    for (unsigned thread = 0; thread < blockDim.x; thread++) {
        if (!std::exchange(exists[thread], true)) make_fiber(thread);
        has_ended[thread] = false;
    }
    for (unsigned turn = blockIdx.x;; turn++) {
        unsigned n_ended = 0;
        for (unsigned index = 0; index < blockDim.x; index++) {
            unsigned thread = threadIdx.x = turn % 2 ? index : blockDim.x - 1 - index;
            swap(scheduler, fibers[thread]);
            n_ended += has_ended[thread];
        }
        if (n_ended) return n_ended == blockDim.x;
    }
}

template <typename... Types, size_t... positions>
static void call(void (*kernel)(Types...), int64_t *words, std::index_sequence<positions...>) {
    kernel(*reinterpret_cast<Types *>(words + positions)...);
}

/* `kinds` has a letter for each argument: a pointer, an integer or a float. */
template <typename... Types>
static int launch(void (*kernel)(Types...), const unsigned *shape, int64_t *words, const char *kinds) {
    const char own[] = {(std::is_pointer_v<Types> ? 'p' : std::is_same_v<Types, double> ? 'f'
                         : std::is_same_v<Types, int64_t> ? 'i' : '?')..., 0};
    if (strcmp(own, kinds)) return 1;
    body = [=] { call(kernel, words, std::index_sequence_for<Types...>()); };
    gridDim = {shape[0], shape[1]};
    blockDim = {shape[2], 1};
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
        for (blockIdx.x = gridDim.x; blockIdx.x--;)
            if (!run_block()) {
                memset(exists, 0, sizeof exists);
                return 2;
            }
    return 0;
}

#define EXPORT(name) \
    extern "C" int launch_##name(const unsigned *shape, int64_t *words, const char *kinds) { \
        return launch(name, shape, words, kinds); \
    }
