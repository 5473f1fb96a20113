/*
 * The one table of types. A list calls ROW(tag, type, kind, ...) for each of its members. Lists
 * named _DISTINCT hold no two names for one type, so they suit overloads and _Generic.
 */
#ifndef SYMHEAP_TYPES_H
#define SYMHEAP_TYPES_H

#include "abi.h"

#ifdef __CHAR_UNSIGNED__
#define SYMHEAP_CHAR_KIND SYMHEAP_UNSIGNED
#else
#define SYMHEAP_CHAR_KIND SYMHEAP_SIGNED
#endif

/* Integers that atomics work on. */
#define SYMHEAP_WORDS_DISTINCT(ROW, ...) \
    ROW(_int, int, SYMHEAP_SIGNED, __VA_ARGS__) \
    ROW(_long, long, SYMHEAP_SIGNED, __VA_ARGS__) \
    ROW(_longlong, long long, SYMHEAP_SIGNED, __VA_ARGS__) \
    ROW(_uint, unsigned int, SYMHEAP_UNSIGNED, __VA_ARGS__) \
    ROW(_ulong, unsigned long, SYMHEAP_UNSIGNED, __VA_ARGS__) \
    ROW(_ulonglong, unsigned long long, SYMHEAP_UNSIGNED, __VA_ARGS__)

#define SYMHEAP_WORDS(ROW, ...) \
    SYMHEAP_WORDS_DISTINCT(ROW, __VA_ARGS__) \
    ROW(_int32, int32_t, SYMHEAP_SIGNED, __VA_ARGS__) \
    ROW(_int64, int64_t, SYMHEAP_SIGNED, __VA_ARGS__) \
    ROW(_uint32, uint32_t, SYMHEAP_UNSIGNED, __VA_ARGS__) \
    ROW(_uint64, uint64_t, SYMHEAP_UNSIGNED, __VA_ARGS__) \
    ROW(_size, size_t, SYMHEAP_UNSIGNED, __VA_ARGS__) \
    ROW(_ptrdiff, ptrdiff_t, SYMHEAP_SIGNED, __VA_ARGS__)

#define SYMHEAP_SHORTS(ROW, ...) \
    ROW(_short, short, SYMHEAP_SIGNED, __VA_ARGS__) \
    ROW(_ushort, unsigned short, SYMHEAP_UNSIGNED, __VA_ARGS__)

#define SYMHEAP_CHARS(ROW, ...) \
    ROW(_char, char, SYMHEAP_CHAR_KIND, __VA_ARGS__) \
    ROW(_schar, signed char, SYMHEAP_SIGNED, __VA_ARGS__) \
    ROW(_uchar, unsigned char, SYMHEAP_UNSIGNED, __VA_ARGS__)

#define SYMHEAP_REALS(ROW, ...) \
    ROW(_float, float, SYMHEAP_FLOAT, __VA_ARGS__) \
    ROW(_double, double, SYMHEAP_FLOAT, __VA_ARGS__)

/* These two lists are for the host only. */
#define SYMHEAP_LONG_DOUBLES(ROW, ...) \
    ROW(_longdouble, long double, SYMHEAP_LONG_DOUBLE, __VA_ARGS__)

#define SYMHEAP_COMPLEXES(ROW, ...) \
    ROW(_complexf, symheap_complexf, SYMHEAP_COMPLEX, __VA_ARGS__) \
    ROW(_complexd, symheap_complexd, SYMHEAP_COMPLEX, __VA_ARGS__)

#ifndef __CUDACC_RTC__
__extension__ typedef float _Complex symheap_complexf;
__extension__ typedef double _Complex symheap_complexd;
#endif

/* Needs halves.h. */
#define SYMHEAP_HALVES(ROW, ...) \
    ROW(_half, __half, SYMHEAP_FLOAT, __VA_ARGS__) \
    ROW(_bfloat16, __nv_bfloat16, SYMHEAP_BFLOAT, __VA_ARGS__)

#define SYMHEAP_INTEGERS_DISTINCT(ROW, ...) \
    SYMHEAP_CHARS(ROW, __VA_ARGS__) \
    SYMHEAP_SHORTS(ROW, __VA_ARGS__) \
    SYMHEAP_WORDS_DISTINCT(ROW, __VA_ARGS__)

#define SYMHEAP_INTEGERS(ROW, ...) \
    SYMHEAP_CHARS(ROW, __VA_ARGS__) \
    SYMHEAP_SHORTS(ROW, __VA_ARGS__) \
    SYMHEAP_WORDS(ROW, __VA_ARGS__) \
    ROW(_int8, int8_t, SYMHEAP_SIGNED, __VA_ARGS__) \
    ROW(_int16, int16_t, SYMHEAP_SIGNED, __VA_ARGS__) \
    ROW(_uint8, uint8_t, SYMHEAP_UNSIGNED, __VA_ARGS__) \
    ROW(_uint16, uint16_t, SYMHEAP_UNSIGNED, __VA_ARGS__)

#define SYMHEAP_NUMBERS_DISTINCT(ROW, ...) \
    SYMHEAP_INTEGERS_DISTINCT(ROW, __VA_ARGS__) SYMHEAP_REALS(ROW, __VA_ARGS__)
#define SYMHEAP_NUMBERS(ROW, ...) \
    SYMHEAP_INTEGERS(ROW, __VA_ARGS__) SYMHEAP_REALS(ROW, __VA_ARGS__)

#define SYMHEAP_WAITABLES_DISTINCT(ROW, ...) \
    SYMHEAP_SHORTS(ROW, __VA_ARGS__) SYMHEAP_WORDS_DISTINCT(ROW, __VA_ARGS__)
#define SYMHEAP_WAITABLES(ROW, ...) \
    SYMHEAP_SHORTS(ROW, __VA_ARGS__) SYMHEAP_WORDS(ROW, __VA_ARGS__)

#define SYMHEAP_SWAPPABLES_DISTINCT(ROW, ...) \
    SYMHEAP_WORDS_DISTINCT(ROW, __VA_ARGS__) SYMHEAP_REALS(ROW, __VA_ARGS__)
#define SYMHEAP_SWAPPABLES(ROW, ...) \
    SYMHEAP_WORDS(ROW, __VA_ARGS__) SYMHEAP_REALS(ROW, __VA_ARGS__)

/*
 * Defines a family of functions, in one form (forms.h), for each type of a list: either with the
 * type in their names (shmem_int_put) or as C++ overloads (shmem_put).
 */
#define SYMHEAP_NAMED(LIST, FAMILY, FORM, PREFIX) LIST(SYMHEAP_NAMED_ROW, FAMILY, FORM, PREFIX)
#define SYMHEAP_NAMED_ROW(TAG, TYPE, KIND, FAMILY, FORM, PREFIX) \
    FAMILY(FORM, PREFIX##TAG, TYPE, KIND)

#define SYMHEAP_OVERLOADED(LIST, FAMILY, FORM, PREFIX) \
    LIST(SYMHEAP_OVERLOADED_ROW, FAMILY, FORM, PREFIX)
#define SYMHEAP_OVERLOADED_ROW(TAG, TYPE, KIND, FAMILY, FORM, PREFIX) \
    FAMILY(FORM, PREFIX, TYPE, KIND)

#endif
