"""Restates a tree's splits as look-up tables over stored codes."""
import numpy as np

from bins cimport find_bin
from cpu cimport dispatched
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memcpy, memset
from pages cimport BYTE_CODES, LISTED, MAX_TILE_BYTES, Page, Placement
from partition cimport Route, Span, bit_at, look_up_sides
from records cimport first_record
from routing cimport Node, goes_left

TILE = np.dtype([(name, "i4") for name in ("start", "row_bytes", "code_bytes", "first_cell")])
ROUTE = np.dtype([
    ("table", "u8"), ("node", "i4"), ("left", "i4"), ("tile", TILE), ("offset", "i4"),
    ("n_codes", "i4"), ("usual", "i8"), ("threshold", "f8"), ("key", "i4"), ("implied_left", "i4"),
])
LISTED_TILE = LISTED
MOST_TILE_BYTES = MAX_TILE_BYTES


cdef enum:
    PROBES = 32  # rows looked at, for one split in one page


def make_routes(tree, level_sets, chosen, places, bins):
    """Returns the routes, and the tables that they point into, which must outlive them."""
    cdef const Node* nodes = <Node*>first_record(tree, sizeof(Node))
    cdef const int32_t* splits = <int32_t*>first_record(chosen, 4)
    cdef const uint8_t* sets = <uint8_t*>first_record(level_sets, 1)
    cdef const Placement* placements = <Placement*>first_record(places, sizeof(Placement))
    cdef bint has_values = bins.implied is not None
    cdef const double* lowest = <double*>first_record(bins.values, 8)
    cdef const double* bin_values = lowest
    if has_values:
        bin_values = <double*>first_record(bins.implied, 8)
    cdef const int64_t* first_keys = <int64_t*>first_record(bins.first_keys, 8)
    cdef const Node* node
    cdef const Placement* place
    cdef int64_t index, size = 0, n_splits = len(chosen)
    cdef int32_t bin_index, side
    for index in range(n_splits):
        size += max(BYTE_CODES, placements[nodes[splits[index]].feature].n_codes)
    routes, tables = np.empty(n_splits, ROUTE), bytearray(size)
    cdef Route* route_view = <Route*>first_record(routes, sizeof(Route))
    cdef uint8_t* table = tables
    for index in range(n_splits):
        node = &nodes[splits[index]]
        place = &placements[node.feature]
        route_view[index] = Route(
            <uint64_t>table, splits[index], node.left, place.tile, place.offset, place.n_codes,
            place.usual, node.threshold, -1, False,
        )
        if has_values and node.level_bytes == 0 and first_keys[node.feature] >= 0:
            bin_index = find_bin(node.threshold, lowest + place.first_bin, place.n_bins - 1)
            if node.threshold > lowest[place.first_bin + bin_index]:
                route_view[index].key = first_keys[node.feature] + bin_index
                side = bin_values[place.first_bin + bin_index] < node.threshold
                route_view[index].implied_left = side
        write_table(node[0], sets, place[0], bin_values + place.first_bin, table)
        table += max(BYTE_CODES, place.n_codes)
    return routes, tables


cdef dispatched write_table(
    Node node, const uint8_t* sets, Placement place, const double* bin_values, uint8_t* table
) noexcept nogil:
    """A side for each digit, then stretched over the lower digits and repeated for the higher."""
    cdef int64_t digit, size, done = place.radix * place.divisor
    if node.level_bytes == 0:  # Alone, this case vectorizes.
        for digit in range(place.radix):
            table[digit] = goes_left(&node, bin_values[digit], sets)
    else:
        for digit in range(place.radix):
            table[digit] = goes_left(&node, bin_values[digit], sets)
    if place.missing < place.radix:
        table[place.missing] = goes_left(&node, bin_values[place.n_bins - 1], sets)
    for digit in reversed(range(place.radix if place.divisor > 1 else 0)):
        memset(table + digit * place.divisor, table[digit], place.divisor)
    while done < place.n_codes:
        size = min(done, place.n_codes - done)
        memcpy(table + done, table, size)
        done += size


def probe_sides(
    page_records, const int64_t[::1] chosen, route_records, const uint16_t[::1] order, span_records
):
    """Estimates how many rows of the chosen pages each route sends left and right."""
    cdef const Page* pages = <Page*>first_record(page_records, sizeof(Page))
    cdef const Route* routes = <Route*>first_record(route_records, sizeof(Route))
    cdef const Span* spans = <Span*>first_record(span_records, sizeof(Span))
    cdef int64_t n_routes = len(route_records), n_spans = span_records.shape[1]
    sides = np.zeros((n_routes, 2))
    cdef double[:, ::1] view = sides
    cdef uint16_t[PROBES] rows
    cdef uint8_t[PROBES >> 3] lefts
    cdef int64_t index, route, probe, n_rows, n_probes, n_left, position
    cdef const Page* page
    cdef Span span
    for index in range(chosen.shape[0]):
        page = &pages[chosen[index]]
        for route in range(n_routes):
            span = spans[chosen[index] * n_spans + routes[route].node]
            n_rows = span.stop - span.start
            n_probes = min(PROBES, n_rows)
            if n_probes == 0:
                continue
            for probe in range(n_probes):
                position = span.start + probe * n_rows // n_probes
                # The root's rows are all of the page's, whatever the last tree left in the order.
                rows[probe] = order[page.first_row + position] if routes[route].node else position
            look_up_sides(page, &routes[route], rows, n_probes, lefts)
            n_left = 0
            for probe in range(n_probes):
                n_left += bit_at(lefts, probe)
            view[route, 0] += <double>n_rows * n_left / n_probes
            view[route, 1] += <double>n_rows * (n_probes - n_left) / n_probes
    return sides


def count_rows(span_records, chosen, counts):
    """Adds to `counts`."""
    cdef const int32_t* nodes = <int32_t*>first_record(chosen, 4)
    cdef int64_t* totals = <int64_t*>first_record(counts, 8)
    cdef const Span* spans = <Span*>first_record(span_records, sizeof(Span))
    cdef int64_t _page, index, n_nodes = len(chosen), n_spans = span_records.shape[1]
    for _page in range(len(span_records)):
        for index in range(n_nodes):
            totals[index] += spans[nodes[index]].stop - spans[nodes[index]].start
        spans += n_spans
