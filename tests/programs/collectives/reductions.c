/* Reductions of every kind of type, against the C compiler's own arithmetic. */
#include <complex.h>
#include <stdint.h>

#include "check.h"

enum { MOST = 70001 };
static int me, n;
static void *source, *dest;
static double static_data[20000];

#define AND(a, b) ((a) & (b))
#define OR(a, b) ((a) | (b))
#define XOR(a, b) ((a) ^ (b))
#define MIN(a, b) ((b) < (a) ? (b) : (a))
#define MAX(a, b) ((b) > (a) ? (b) : (a))
#define SUM(a, b) ((a) + (b))
#define PROD(a, b) ((a) * (b))

/* Small enough for exact products in any order, and of both signs. */
static int small(int pe, size_t i) { return (int)((pe * 5 + i * 3 + i / 7) % 7) - 3; }
#define REAL(pe, i) small(pe, i)
#define COMPLEX(pe, i) (small(pe, i) + small(pe, i + 1) * I)
/* Needs more bits than a double has. */
#define FINE(pe, i) (small(pe, i) + 0x1p-57L * (pe + 1))

#define TRY(T, NAME, op, OP, VALUE, count)                                  \
    do {                                                                    \
        T *from = source, *to = dest;                                       \
        for (size_t i = 0; i < count; i++) from[i] = (T)VALUE(me, i);       \
        to[count] = 42;                                                     \
        CHECK(shmem_##NAME##_##op##_reduce(SHMEM_TEAM_WORLD, to, from, count) == 0); \
        for (size_t i = 0; i < count; i++) {                                \
            T expected = (T)VALUE(0, i);                                    \
            for (int pe = 1; pe < n; pe++) expected = (T)OP(expected, (T)VALUE(pe, i)); \
            CHECK(to[i] == expected);                                       \
        }                                                                   \
        CHECK(to[count] == 42);                                             \
    } while (0)

#define ARITHMETIC(T, NAME, VALUE) \
    TRY(T, NAME, sum, SUM, VALUE, 37); \
    TRY(T, NAME, prod, PROD, VALUE, 37)
#define ORDERED(T, NAME)               \
    ARITHMETIC(T, NAME, REAL);         \
    TRY(T, NAME, min, MIN, REAL, 37);  \
    TRY(T, NAME, max, MAX, REAL, 37)
#define BITWISE(T, NAME)               \
    ORDERED(T, NAME);                  \
    TRY(T, NAME, and, AND, REAL, 37);  \
    TRY(T, NAME, or, OR, REAL, 37);    \
    TRY(T, NAME, xor, XOR, REAL, 37)

static void every_type(void)
{
    BITWISE(int8_t, int8);
    BITWISE(int16_t, int16);
    BITWISE(int32_t, int32);
    BITWISE(int64_t, int64);
    BITWISE(uint8_t, uint8);
    BITWISE(uint16_t, uint16);
    BITWISE(uint32_t, uint32);
    BITWISE(uint64_t, uint64);
    ORDERED(float, float);
    ORDERED(double, double);
    ORDERED(long double, longdouble);
    TRY(long double, longdouble, sum, SUM, FINE, 1001);
    TRY(long double, longdouble, max, MAX, FINE, 37);
    ARITHMETIC(float complex, complexf, COMPLEX);
    ARITHMETIC(double complex, complexd, COMPLEX);
    TRY(double complex, complexd, prod, PROD, COMPLEX, 1001);
}

#define SCAN(T, NAME, VALUE, count, to)                                                      \
    for (int inclusive = 0; inclusive < 2; inclusive++) {                                    \
        T *from = source;                                                                    \
        for (size_t i = 0; i < count; i++) from[i] = (T)VALUE(me, i);                        \
        ((T *)to)[count] = 42;                                                               \
        CHECK((inclusive ? shmem_##NAME##_sum_inscan(SHMEM_TEAM_WORLD, to, from, count)      \
                         : shmem_sum_exscan(SHMEM_TEAM_WORLD, (T *)to, from, count)) == 0);  \
        for (size_t i = 0; i < count; i++) {                                                 \
            T expected = 0;                                                                  \
            for (int pe = 0; pe < me + inclusive; pe++) expected += (T)VALUE(pe, i);         \
            CHECK(((T *)to)[i] == expected);                                                 \
        }                                                                                    \
        CHECK(((T *)to)[count] == 42);                                                       \
    }

static void scans(void)
{
    SCAN(int, int, REAL, 1, dest);
    SCAN(uint8_t, uint8, REAL, 37, source);
    SCAN(long double, longdouble, FINE, 37, dest);
    SCAN(float complex, complexf, COMPLEX, 37, dest);
    SCAN(double, double, REAL, 20001, source);
    CHECK(shmem_int_sum_inscan(SHMEM_TEAM_WORLD, NULL, NULL, 0) == 0);
}

/* Sums in place numbers whose rounding depends on the order, and prints a digest of the bits. */
static void rounding(double *data, size_t count)
{
    for (size_t i = 0; i < count; i++) data[i] = 1.0 / (1 + me * 7 + i % 100) * (me % 2 ? 1e9 : 1);
    shmem_double_sum_reduce(SHMEM_TEAM_WORLD, data, data, count);
    uint64_t digest = 0, bits;
    for (size_t i = 0; i < count; i++) {
        double expected = 0;
        for (int pe = 0; pe < n; pe++) expected += 1.0 / (1 + pe * 7 + i % 100) * (pe % 2 ? 1e9 : 1);
        CHECK(data[i] > expected * (1 - 1e-12) && data[i] < expected * (1 + 1e-12));
        /* Every algorithm has one order. */
        static double first[100];
        if (count == LENGTH(first)) first[i] = data[i];
        CHECK(data[i] == first[i % 100]);
        memcpy(&bits, &data[i], sizeof bits);
        digest = digest * 31 + bits;
    }
    printf("%zu: %llx\n", count, (unsigned long long)digest);
}

int main(void)
{
    shmem_init();
    me = shmem_my_pe(), n = shmem_n_pes();
    source = shmem_malloc(16 * (MOST + 1)), dest = shmem_malloc(16 * (MOST + 1));
    every_type();
    scans();
    static const size_t counts[] = {0, 1, 2, 512, 513, 8193, MOST};
    for (size_t c = 0; c < LENGTH(counts); c++) TRY(long, long, sum, SUM, REAL, counts[c]);
    rounding(source, 100);
    rounding(source, MOST);
    rounding(static_data, LENGTH(static_data));

    static long pSync[SHMEM_REDUCE_SYNC_SIZE];
    static int pWrk[SHMEM_REDUCE_MIN_WRKDATA_SIZE], sum;
    sum = me;
    if (me > 0) shmem_int_sum_to_all(&sum, &sum, 1, 1, 0, n - 1, pWrk, pSync);
    CHECK(sum == (me > 0 ? n * (n - 1) / 2 : 0));
    shmem_finalize();
    return 0;
}
