# Sums doubles without rounding, in digits of 32 bits that have room for 2^31 additions.
from libc.stdint cimport int64_t, uint64_t
from rules cimport bits_of


cdef enum:
    DIGITS = 72  # which together span every double, times 2^1075


cdef inline void add_digits(double value, int64_t* digits) noexcept nogil:
    cdef int64_t bits = bits_of(value), sign = (bits >> 63) | 1, exponent = (bits >> 52) & 0x7ff
    cdef uint64_t high, mantissa = (bits & 0xfffffffffffffLL) | (<int64_t>(exponent != 0) << 52)
    exponent += exponent == 0
    digits += exponent >> 5
    high = mantissa >> (32 - (exponent & 31))
    digits[0] += sign * <int64_t>((mantissa << (exponent & 31)) & 0xffffffffULL)
    digits[1] += sign * <int64_t>(high & 0xffffffffULL)
    digits[2] += sign * <int64_t>(high >> 32)
