"""Parses LIBSVM text into the arrays of a sparse block."""
from libc.math cimport ldexp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memchr, strncmp


cdef extern from * nogil:
    """
    #include <locale.h>
    #include <stdlib.h>
    #ifdef __APPLE__
    #include <xlocale.h>
    #endif
    """
    ctypedef unsigned long long uint128 "unsigned __int128"
    ctypedef void* locale_t
    int LC_ALL_MASK
    locale_t newlocale(int mask, const char* name, locale_t base)
    double strtod_l(const char* text, char** end, locale_t locale)
    int leading_zeros "__builtin_clzll"(uint64_t value)


# Mirrors _COMPLAINTS in ooboost/readers/libsvm_text.py.
cdef enum Fault:
    SOUND
    BAD_LABEL
    BAD_ENTRY
    REPEATED_INDEX
    LARGE_INDEX


cdef struct Cursor:
    const char* at
    int64_t n_entries
    int32_t* columns
    double* values
    int64_t width
    uint8_t* seen


cdef locale_t C_LOCALE = newlocale(LC_ALL_MASK, "C", <locale_t>0)
cdef double TENS[23]
cdef uint64_t FIVES[28]
TENS[:] = [float(10 ** <object>power) for power in range(23)]
FIVES[:] = [5 ** <object>power for power in range(28)]


cdef inline bint is_digit(char letter) noexcept nogil:
    return <uint8_t>(letter - c"0") < 10


cdef inline bint is_space(char letter) noexcept nogil:
    return letter == c" " or letter == c"\t" or letter == c"\r"


cdef inline bint ends_row(char letter) noexcept nogil:
    return letter == c"\n" or letter == c"#"


cdef inline bint ends_token(char letter) noexcept nogil:
    return is_space(letter) or ends_row(letter)


cdef inline const char* skip_spaces(const char* at) noexcept nogil:
    while is_space(at[0]):
        at += 1
    return at


cdef inline const char* add_digits(const char* at, uint64_t* total) noexcept nogil:
    cdef uint64_t value = total[0]
    while is_digit(at[0]):
        value = 10 * value + <uint64_t>(at[0] - c"0")
        at += 1
    total[0] = value
    return at


cdef inline double divided(uint64_t digits, int64_t places) noexcept nogil:
    """The double nearest to digits / 10**places, where `digits` is too long to be a double."""
    cdef uint64_t divisor = FIVES[places]
    cdef int shift = leading_zeros(digits) + 63 - leading_zeros(divisor)
    cdef uint128 scaled = (<uint128>digits) << shift
    cdef uint64_t quotient = <uint64_t>(scaled // divisor)
    # The quotient has at least 63 bits, so its last can stand for the remainder in rounding.
    quotient |= <uint128>quotient * divisor != scaled
    return ldexp(<double>quotient, -shift - places)


cdef inline const char* read_number(const char* start, double* number) noexcept nogil:
    """The end of the token, or NULL if it is not a number."""
    cdef const char* first = start + (start[0] == c"-" or start[0] == c"+")
    cdef uint64_t digits = 0, exponent = 0
    cdef const char* at = add_digits(first, &digits)
    cdef const char* mark
    cdef char* end
    cdef int64_t places = 0, n_digits = at - first
    cdef bint is_short
    if at[0] == c".":
        mark = at + 1
        at = add_digits(mark, &digits)
        places = at - mark
        n_digits += places
    if n_digits == 0:
        if first[0] | 32 != c"i" and first[0] | 32 != c"n":
            return NULL
        number[0] = strtod_l(start, &end, C_LOCALE)
        return end if ends_token(end[0]) else NULL
    while n_digits > 19 and (first[0] == c"0" or first[0] == c"."):
        n_digits -= first[0] == c"0"
        first += 1
    is_short = n_digits <= 19
    if at[0] | 32 == c"e":
        mark = at + 1 + (at[1] == c"-" or at[1] == c"+")
        at = add_digits(mark, &exponent)
        if at == mark:
            return NULL
        is_short &= at - mark <= 9
        places += <int64_t>exponent if (mark - 1)[0] == c"-" else -<int64_t>exponent
    if not ends_token(at[0]):
        return NULL
    # One operation on two exact doubles is correctly rounded.
    if is_short and digits <= (<uint64_t>1 << 53) and -22 <= places <= 22:
        number[0] = digits / TENS[places] if places > 0 else digits * TENS[-places]
    elif is_short and digits and 0 <= places <= 27:
        number[0] = divided(digits, places)
    else:
        number[0] = strtod_l(start, NULL, C_LOCALE)
        return at
    if start[0] == c"-":
        number[0] = -number[0]
    return at


cdef inline Fault read_entries(Cursor* cursor) noexcept nogil:
    """Leaves the cursor at the end of the row, or at the start of a faulty token."""
    cdef int64_t entry, first = cursor.n_entries, n_entries = first, highest = -1
    cdef int64_t marked = first
    cdef uint64_t index
    cdef double value
    cdef const char* token = skip_spaces(cursor.at)
    cdef const char* at
    cdef Fault fault = SOUND
    while not ends_row(token[0]):
        index = 0
        at = add_digits(token, &index)
        if at == token or at[0] != c":":
            fault = BAD_ENTRY
            break
        if index >= <uint64_t>cursor.width or at - token > 19:
            fault = LARGE_INDEX
            break
        at = read_number(at + 1, &value)
        if at == NULL:
            fault = BAD_ENTRY
            break
        # Only an index that is out of order can be a repeat, so sorted rows mark nothing.
        if <int64_t>index <= highest:
            for entry in range(marked, n_entries):
                cursor.seen[cursor.columns[entry]] = 1
            marked = n_entries
            if cursor.seen[index]:
                fault = REPEATED_INDEX
                break
        highest = max(highest, <int64_t>index)
        cursor.columns[n_entries], cursor.values[n_entries] = <int32_t>index, value
        n_entries += 1
        token = skip_spaces(at)
    for entry in range(first, marked):
        cursor.seen[cursor.columns[entry]] = 0
    cursor.at, cursor.n_entries = token, n_entries
    return fault


cdef inline Fault read_row(Cursor* cursor, double* label, int64_t* qid) noexcept nogil:
    cdef const char* at = read_number(cursor.at, label)
    cdef uint64_t query = 0
    if at == NULL:
        return BAD_LABEL
    cursor.at = skip_spaces(at)
    qid[0] = -1
    if cursor.at[0] == c"q" and strncmp(cursor.at, "qid:", 4) == 0:
        at = add_digits(cursor.at + 4, &query)
        if not (4 < at - cursor.at <= 23 and <int64_t>query >= 0 and ends_token(at[0])):
            return BAD_ENTRY
        cursor.at, qid[0] = at, <int64_t>query
    return read_entries(cursor)


def parse_rows(
    bytes text, int64_t offset, int64_t line, int64_t max_entries, uint8_t[::1] seen,
    int64_t[::1] lines, double[::1] labels, int64_t[::1] qids, int64_t[::1] starts,
    int32_t[::1] columns, double[::1] values,
):
    """Parses from `offset` until the rows or entries are used up, but always a first row.

    The text ends in a line break, and the entry arrays have room for a quarter of its bytes.
    `seen` holds a zero for each index that is allowed. A row without a qid gets -1.
    Gives the number of rows, the offset and line at which it stopped, and the fault there.
    """
    cdef const char* first = text
    cdef const char* end = first + len(text)
    cdef const char* row_start
    cdef Cursor cursor = Cursor(first + offset, 0, &columns[0], &values[0], len(seen), &seen[0])
    cdef int64_t n_rows = 0
    cdef Fault fault = SOUND
    starts[0] = 0
    with nogil:
        while cursor.at < end and n_rows < labels.shape[0]:
            row_start = cursor.at = skip_spaces(cursor.at)
            if not ends_row(row_start[0]):
                fault = read_row(&cursor, &labels[n_rows], &qids[n_rows])
                if fault != SOUND:
                    break
                if n_rows and cursor.n_entries > max_entries:
                    cursor.at = row_start
                    break
                lines[n_rows] = line
                n_rows += 1
                starts[n_rows] = cursor.n_entries
            cursor.at = <const char*>memchr(cursor.at, c"\n", end - cursor.at) + 1
            line += 1
    return n_rows, cursor.at - first, line, <int>fault
