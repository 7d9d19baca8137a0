/* The GPU's sweeps. rules.h and losses.h come before this, as `device.kernel_source` joins them.

   Every sum is of integers, so the order of threads cannot change a model. A row knows its node,
   and a sweep lists the rows of the nodes that it builds. Scalar arguments are int64 or double. */

#define KERNEL extern "C" __global__ void
#define PAGE_ROWS 65536
#define SLICE_ROWS 4096
#define BYTE_CODES 256
#define LISTED 4
#define NOT_DRAWN 65535
#define TILE_CODES 8
#define SHARED_CELLS (TILE_CODES * BYTE_CODES)
#define SHARED_COUNTS 2304
#define SPREAD_SIZE 5
#define BANKS 32
#define LOW_START 0x80000000u
#define LEAST_FLOAT 1.17549435082228750797e-38

typedef unsigned long long Sum;

/* Mirrors PAGE in rows.py. `start` is its first row's place in the chunk. */
struct Page { int64_t offset, first_row, start; int32_t n_rows, capacity; };
/* These mirror ext/pages.pxd and ext/partition.pxd. A route's table is an offset here. */
struct Tile { int32_t start, row_bytes, code_bytes, first_cell; };
struct Route {
    uint64_t table;
    int32_t node, left;
    Tile tile;
    int32_t offset, n_codes;
    int64_t usual;
    double threshold;
    int32_t key, implied_left;
};

/* Each block takes one slice of one page. */
#define OWN_PAGE pages[blockIdx.x / (PAGE_ROWS / SLICE_ROWS)]
#define FOR_OWN_ROWS(row, page) \
    for (int row = blockIdx.x % (PAGE_ROWS / SLICE_ROWS) * SLICE_ROWS + threadIdx.x, \
             stop = row - threadIdx.x + SLICE_ROWS; \
         row < stop && row < page.n_rows; row += blockDim.x)
#define FOR_SHARE(index, count) for (int index = threadIdx.x; index < (count); index += blockDim.x)

/* CuPy has the compiler flush subnormal floats to zero, which the CPU does not do. */
#ifdef __CUDACC_RTC__
OOB_RULE double widen(float value) {
    double wide;
    asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(value));
    return wide;
}

OOB_RULE float narrow(double value) {
    float rounded;
    asm("cvt.rn.f32.f64 %0, %1;" : "=f"(rounded) : "d"(value));
    return rounded;
}
#else
OOB_RULE double widen(float value) { return value; }
OOB_RULE float narrow(double value) { return value; }
#endif

/* Row state is laid out [page][output][row]. */
OOB_RULE int64_t place_of(const Page &page, int64_t output, int64_t n_outputs, int row) {
    return page.start * n_outputs + output * page.n_rows + row;
}

OOB_RULE const uint8_t *tile_of(const uint8_t *codes, const Page &page, const Tile &tile) {
    return codes + page.offset + (int64_t)tile.start * page.capacity;
}

OOB_RULE int32_t next_node(
    const uint8_t *codes, const Page &page, int row, const Route &route, const uint8_t *tables) {
    const uint8_t *own = tile_of(codes, page, route.tile);
    uint32_t code = route.usual;
    if (route.tile.code_bytes == LISTED) {
        const int32_t *starts = (const int32_t *)own;
        const uint32_t *entries = (const uint32_t *)(starts + page.capacity);
        for (int entry = starts[row]; entry < starts[row + 1]; entry++)
            if (entries[entry] - route.offset < (uint32_t)route.n_codes)
                code = entries[entry] - route.offset;
    } else if (route.tile.code_bytes == 2) {
        code = ((const uint16_t *)own)[row];
    } else {
        code = own[row * route.tile.row_bytes + route.offset];
    }
    return route.left + 1 - tables[route.table + code];
}

/* Shared memory has fast atomics for 32 bits only, so the carry is added by hand. */
OOB_RULE void add_shared(uint32_t *halves, int apart, int64_t value) {
    uint32_t low = (uint32_t)value, before = atomicAdd(halves, low);
    uint32_t high = (uint32_t)((uint64_t)value >> 32) + (before + low < before);
    if (high) atomicAdd(halves + apart, high);
}

KERNEL compute_gradients(
    const Page *pages, int64_t n_outputs, const double *margins, const double *labels,
    const double *weights, int64_t is_weighted, int64_t rule, double setting,
    double positive_weight, int64_t is_first_order, const double *centers, int64_t key,
    const double *chances, int64_t most_times, const uint8_t *parts, int64_t held, int64_t n_parts,
    float *pairs) {
    const Page page = OWN_PAGE;
    FOR_OWN_ROWS(row, page) {
        const double *own = margins + place_of(page, 0, n_outputs, row);
        double label = labels[page.start + row], weight = label == 1 ? positive_weight : 1.0;
        double highest = own[0], total = 0;
        if (is_weighted) weight *= weights[page.start + row];
        if (n_parts) weight *= parts[page.start + row] != held && parts[page.start + row] < n_parts;
        if (most_times) {
            double draw = oob_draw_share(oob_hash(key, 0), page.first_row + row);
            weight *= oob_times_drawn(draw, chances, most_times);
        }
        if (rule == OOB_VOTES) {
            double votes = n_outputs == 1 ? own[0] * (label - 0.5) : own[(int64_t)label * page.n_rows];
            weight *= oob_exp(setting - votes);
        }
        for (int64_t output = 1; rule == OOB_SOFTMAX && output < n_outputs; output++)
            highest = own[output * page.n_rows] > highest ? own[output * page.n_rows] : highest;
        for (int64_t output = 0; rule == OOB_SOFTMAX && output < n_outputs; output++)
            total += oob_exp(own[output * page.n_rows] - highest);
        for (int64_t output = 0; output < n_outputs; output++) {
            float *pair = pairs + 2 * place_of(page, output, n_outputs, row);
            double margin = own[output * page.n_rows], is_label = label == output ? 1.0 : 0.0;
            oob_derivatives found = {widen(pair[0]), widen(pair[1])};
            if (found.hessian < LEAST_FLOAT) found.hessian = LEAST_FLOAT;
            if (rule == OOB_MEANS || rule == OOB_VOTES)
                found.gradient = centers[output] - (n_outputs == 1 ? label : is_label);
            else if (rule == OOB_SOFTMAX)
                found = oob_softmax_derivatives(
                    oob_exp(margin - highest) / total, is_label, n_outputs / (n_outputs - 1.0));
            else if (rule != OOB_CUSTOM)
                found = oob_derive(rule, setting, margin, label);
            double hessian = (is_first_order ? 1.0 : found.hessian) * weight;
            pair[0] = narrow(found.gradient * weight);
            pair[1] = narrow(weight == 0 ? 0.0 : hessian < LEAST_FLOAT ? LEAST_FLOAT : hessian);
        }
    }
}

/* As `widen_spread` in ext/gradients.pyx, but the lowest is kept as its distance from the top.
   The grid's second axis is [output, gradient or hessian]. */
KERNEL measure_spreads(const Page *pages, int64_t n_outputs, const int32_t *pairs, Sum *spreads) {
    __shared__ uint32_t shared[SPREAD_SIZE];
    const Page page = OWN_PAGE;
    uint32_t own[SPREAD_SIZE] = {0, 0, 0, 0, 0};
    FOR_SHARE(column, SPREAD_SIZE) shared[column] = 0;
    __syncthreads();
    FOR_OWN_ROWS(row, page) {
        uint32_t size = pairs[2 * place_of(page, blockIdx.y / 2, n_outputs, row) + blockIdx.y % 2];
        size &= 0x7fffffff;
        uint32_t exponent = size >> 24 ? size >> 23 : 0, depth = size ? 0x7fffffff - size : 0;
        own[0] = size > own[0] ? size : own[0];
        own[1] = depth > own[1] ? depth : own[1];
        own[2] += exponent != 0;
        own[3] += exponent;
        own[4] += exponent * exponent;
    }
    for (int column = 0; column < SPREAD_SIZE; column++)
        if (column < 2) atomicMax(shared + column, own[column]);
        else atomicAdd(shared + column, own[column]);
    __syncthreads();
    FOR_SHARE(column, SPREAD_SIZE) {
        Sum *total = spreads + blockIdx.y * SPREAD_SIZE + column;
        if (column < 2) atomicMax(total, (Sum)shared[column]);
        else atomicAdd(total, (Sum)shared[column]);
    }
}

/* Puts the rows that were drawn at the root, and sums their squared gradients. */
KERNEL plant(
    const Page *pages, int64_t n_outputs, const float *pairs, int64_t output, int64_t width,
    int64_t is_sampled, double scale, uint16_t *node_of, Sum *squares) {
    __shared__ Sum shared;
    const Page page = OWN_PAGE;
    int64_t own = 0;
    if (threadIdx.x == 0) shared = 0;
    __syncthreads();
    FOR_OWN_ROWS(row, page) {
        const float *pair = pairs + 2 * place_of(page, output, n_outputs, row);
        node_of[page.start + row] = is_sampled && widen(pair[1]) == 0 ? NOT_DRAWN : 0;
        for (int64_t plane = 0; plane < width; plane++) {
            int32_t gradient = (int32_t)(widen(pair[2 * plane * page.n_rows]) * scale);
            own += gradient * gradient;
        }
    }
    add_shared((uint32_t *)&shared, 1, own);
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd(squares, shared);
}

/* Moves rows one step down, and counts those of each node to be built. `route_of` and `build_of`
   are by node, with -1 for none. */
KERNEL route_rows(
    const Page *pages, const uint8_t *codes, const Route *routes, const uint8_t *tables,
    const int32_t *route_of, const int32_t *build_of, int64_t n_builds, uint16_t *node_of,
    uint32_t *cursors) {
    __shared__ uint32_t counts[SHARED_COUNTS];
    const Page page = OWN_PAGE;
    FOR_SHARE(build, n_builds) counts[build] = 0;
    __syncthreads();
    FOR_OWN_ROWS(row, page) {
        int32_t node = node_of[page.start + row];
        if (node == NOT_DRAWN) continue;
        if (route_of[node] >= 0)
            node_of[page.start + row] = node =
                next_node(codes, page, row, routes[route_of[node]], tables);
        if (build_of[node] >= 0) atomicAdd(counts + build_of[node], 1u);
    }
    __syncthreads();
    FOR_SHARE(build, n_builds) if (counts[build]) atomicAdd(cursors + build, counts[build]);
}

/* For one block. Turns the counts into each node's start in the list. */
KERNEL place_nodes(int64_t n_builds, uint32_t *cursors, Sum *totals) {
    __shared__ uint32_t counts[SHARED_COUNTS];
    FOR_SHARE(build, n_builds) atomicAdd(totals + build, (Sum)(counts[build] = cursors[build]));
    __syncthreads();
    FOR_SHARE(build, n_builds) {
        uint32_t start = 0;
        for (int earlier = 0; earlier < build; earlier++) start += counts[earlier];
        cursors[build] = start;
    }
}

/* Lists rows by node, each as its page and its row in that. It leaves the cursors at the ends. */
KERNEL list_rows(
    const Page *pages, const int32_t *build_of, int64_t n_builds, const uint16_t *node_of,
    uint32_t *cursors, uint32_t *list) {
    __shared__ uint32_t places[SHARED_COUNTS];
    const Page page = OWN_PAGE;
    FOR_SHARE(build, n_builds) places[build] = 0;
    __syncthreads();
    FOR_OWN_ROWS(row, page) {
        int32_t node = node_of[page.start + row];
        if (node != NOT_DRAWN && build_of[node] >= 0) atomicAdd(places + build_of[node], 1u);
    }
    __syncthreads();
    FOR_SHARE(build, n_builds)
        if (places[build]) places[build] = atomicAdd(cursors + build, places[build]);
    __syncthreads();
    FOR_OWN_ROWS(row, page) {
        int32_t node = node_of[page.start + row];
        if (node != NOT_DRAWN && build_of[node] >= 0)
            list[atomicAdd(places + build_of[node], 1u)] =
                blockIdx.x / (PAGE_ROWS / SLICE_ROWS) << 16 | row;
    }
}

/* A tile's first cells are in shared memory, as [line][low or high half][sum][column], so that a
   line covers each bank once. One-byte codes have a line a code and a column a byte. A low half
   starts in the middle of its range, so small sums never carry. */
OOB_RULE void add_to_column(uint32_t *shared, uint32_t line, uint32_t column, const int64_t *values) {
    /* Half of the threads take the sums in the other order, so that fewer meet at a bank. */
    uint32_t *own = shared + line * BANKS + column, first = threadIdx.x / TILE_CODES % 2;
    add_shared(own + first * TILE_CODES, BANKS / 2, first ? values[1] : values[0]);
    add_shared(own + (1 - first) * TILE_CODES, BANKS / 2, first ? values[0] : values[1]);
}

OOB_RULE void add_to_cell(uint32_t *shared, Sum *cells, uint32_t cell, const int64_t *values) {
    if (cell < SHARED_CELLS) return add_to_column(shared, cell / TILE_CODES, cell % TILE_CODES, values);
    atomicAdd(cells + 2 * (int64_t)cell, (Sum)values[0]);
    atomicAdd(cells + 2 * (int64_t)cell + 1, (Sum)values[1]);
}

OOB_RULE void add_row(
    const uint8_t *own, const Page &page, const Tile &tile, int row, const int64_t *values,
    uint32_t *shared, Sum *cells) {
    if (tile.code_bytes == LISTED) {
        const int32_t *starts = (const int32_t *)own;
        const uint32_t *entries = (const uint32_t *)(starts + page.capacity);
        add_to_cell(shared, cells, 0, values);
        for (int entry = starts[row]; entry < starts[row + 1]; entry++)
            add_to_cell(shared, cells, entries[entry], values);
    } else if (tile.code_bytes == 2) {
        add_to_cell(shared, cells, ((const uint16_t *)own)[row], values);
    } else {
        const uint32_t at = row * tile.row_bytes, skipped = at % 8 * 8;
        const uint64_t *words = (const uint64_t *)own + at / 8;
        const uint64_t codes = words[0] >> skipped | words[1] << 1 << (63 - skipped);
        /* Neighbouring threads start at different columns, and so at different banks. */
#pragma unroll
        for (uint32_t step = 0; step < TILE_CODES; step++) {
            const uint32_t column = (threadIdx.x + step) % TILE_CODES;
            if (column < tile.row_bytes) add_to_column(shared, codes >> 8 * column & 255, column, values);
        }
    }
}

/* Moves the shared sums to `cells`, unless that is null, and starts them again. */
OOB_RULE void flush_cells(uint32_t *shared, const Tile &tile, Sum *cells) {
    __syncthreads();
    FOR_SHARE(index, 2 * SHARED_CELLS) {
        const uint32_t line = index / (BANKS / 2), column = index % TILE_CODES;
        uint32_t *own = shared + line * BANKS + index % (BANKS / 2);
        const Sum sum = cells ? ((Sum)own[BANKS / 2] << 32 | own[0]) - LOW_START : 0;
        const uint32_t cell = tile.code_bytes == 1 ? column * BYTE_CODES + line : line * TILE_CODES + column;
        if (sum) atomicAdd(cells + 2 * cell + index / TILE_CODES % 2, sum);
        own[0] = LOW_START;
        own[BANKS / 2] = 0;
    }
    __syncthreads();
}

/* Each block takes a stretch of the list, for one tile and plane. `cells` is [build, plane, cell, 2]. */
KERNEL add_rows(
    const Page *pages, const uint8_t *codes, const Tile *tiles, int64_t n_tiles, int64_t stretch,
    const uint32_t *list, const uint32_t *ends, int64_t n_builds, const float *pairs,
    int64_t n_outputs, int64_t output, int64_t width, double gradient_scale, double hessian_scale,
    int64_t n_cells, Sum *cells) {
    __shared__ uint32_t shared[BYTE_CODES * BANKS];
    const Tile tile = tiles[blockIdx.x % n_tiles];
    const int64_t plane = blockIdx.y, source = output + (plane == width ? 0 : plane);
    int64_t start = blockIdx.x / n_tiles * stretch, last = start + stretch;
    if (start >= ends[n_builds - 1]) return;
    flush_cells(shared, tile, nullptr);
    for (int64_t build = 0; build < n_builds && start < last; build++) {
        int64_t stop = ends[build] < last ? ends[build] : last;
        if (stop <= start) continue;
        Sum *own = cells + 2 * ((build * gridDim.y + plane) * n_cells + tile.first_cell);
        for (int64_t index = start + threadIdx.x; index < stop; index += blockDim.x) {
            const Page page = pages[list[index] >> 16];
            const int row = list[index] & 65535;
            const float *pair = pairs + 2 * place_of(page, source, n_outputs, row);
            int64_t values[2] = {oob_round(widen(pair[0]) * gradient_scale), 1};
            if (plane < width) values[1] = oob_round_hessian(widen(pair[1]) * hessian_scale);
            else if (values[0] < 0) values[0] = 0;
            add_row(tile_of(codes, page, tile), page, tile, row, values, shared, own);
        }
        flush_cells(shared, tile, own);
        start = stop;
    }
}

/* Takes each row through whole trees, and adds its leaves' values to its margins. With `marks`, the
   values are leaf numbers, and go there instead. With `counts`, it counts the drawn rows by leaf,
   and those go on from where `resume_at` sends their nodes. */
KERNEL follow_trees(
    const Page *pages, const uint8_t *codes, const Route *routes, const uint8_t *tables,
    const int32_t *route_of, const int64_t *roots, const int32_t *outputs, int64_t n_trees,
    const double *values, int64_t width, int64_t n_outputs, double *margins, int64_t marks,
    int32_t *pairs, int64_t counts, const uint16_t *node_of, const int32_t *resume_at, Sum *totals) {
    __shared__ uint32_t shared[SHARED_COUNTS];
    const Page page = OWN_PAGE;
    FOR_SHARE(node, SHARED_COUNTS) shared[node] = 0;
    __syncthreads();
    FOR_OWN_ROWS(row, page) {
        const bool is_drawn = counts && node_of[page.start + row] != NOT_DRAWN;
        for (int64_t tree = 0; tree < n_trees; tree++) {
            int64_t node = is_drawn ? resume_at[node_of[page.start + row]] : roots[tree];
            const int64_t place = place_of(page, outputs[tree], n_outputs, row);
            while (route_of[node] >= 0)
                node = next_node(codes, page, row, routes[route_of[node]], tables);
            if (marks) pairs[2 * place] = is_drawn ? (int32_t)values[node] : ~(int32_t)values[node];
            for (int64_t part = 0; !marks && part < width; part++)
                margins[place + part * page.n_rows] += values[node * width + part];
            if (is_drawn && node < SHARED_COUNTS) atomicAdd(shared + node, 1u);
            else if (is_drawn) atomicAdd(totals + node, (Sum)1);
        }
    }
    __syncthreads();
    FOR_SHARE(node, SHARED_COUNTS) if (shared[node]) atomicAdd(totals + node, (Sum)shared[node]);
}
