/* RMA, signals, atomics and waits in every type, by their generic names. Part of conformance.c. */
#include "check.h"

/* A context on the world in reverse, so that a call which ignored it would miss its target. */
static shmem_ctx_t reversed;

#define DIRECT(call, ...) call(__VA_ARGS__, right)
#define BY_CONTEXT(call, ...) call(reversed, __VA_ARGS__, pes - 1 - right)

static void settle(void) {
    shmem_ctx_quiet(reversed);
    shmem_barrier_all();
}

#define RMA(TYPE, VIA, cells) \
    do { \
        TYPE mine[3] = {(TYPE)(me + 1), (TYPE)(me + 2), (TYPE)(me + 3)}, got[6] = {0}; \
        signals[0] = 5; \
        memset(cells, 0, 16 * sizeof(TYPE)); \
        settle(); \
        VIA(shmem_p, cells, mine[0]); \
        VIA(shmem_put, cells + 1, mine, 2); \
        VIA(shmem_put_nbi, cells + 4, mine + 1, 2); \
        VIA(shmem_iput, cells + 7, mine, 3, 2, 2); \
        VIA(shmem_put_signal, cells + 11, mine, 1, signals, 2, SHMEM_SIGNAL_ADD); \
        VIA(shmem_put_signal_nbi, cells + 13, mine, 2, signals, 3, SHMEM_SIGNAL_ADD); \
        CHECK(shmem_signal_wait_until(signals, SHMEM_CMP_GT, 9) == 10); \
        CHECK(cells[11] == (TYPE)(left + 1) && cells[14] == (TYPE)(left + 2)); \
        settle(); \
        static const int from[16] = {1, 1, 2, 0, 2, 3, 0, 1, 0, 0, 3, 1, 0, 1, 2, 0}; \
        for (int i = 0; i < 16; i++) CHECK(cells[i] == (TYPE)(from[i] ? left + from[i] : 0)); \
        CHECK(VIA(shmem_g, (const TYPE *)cells + 2) == mine[1]); \
        VIA(shmem_get, got, cells + 1, 1); \
        VIA(shmem_get_nbi, got + 1, cells + 5, 1); \
        VIA(shmem_iget, got + 3, cells + 7, 2, 3, 2); \
        settle(); \
        CHECK(got[0] == mine[0] && got[1] == mine[2] && got[2] == 0); \
        CHECK(got[3] == mine[0] && got[4] == 0 && got[5] == mine[2]); \
    } while (0)

/* The cells on either side catch an atomic of the wrong width. */
#define SWAPS(TYPE, VIA, cells) \
    do { \
        TYPE old = 0, now = 0; \
        cells[0] = cells[2] = 77; \
        settle(); \
        VIA(shmem_atomic_set, cells + 1, (TYPE)3.5); \
        settle(); \
        CHECK(VIA(shmem_atomic_swap, cells + 1, (TYPE)-4) == (TYPE)3.5); \
        CHECK(VIA(shmem_atomic_fetch, (const TYPE *)cells + 1) == (TYPE)-4); \
        VIA(shmem_atomic_swap_nbi, &old, cells + 1, (TYPE)6); \
        settle(); \
        VIA(shmem_atomic_fetch_nbi, &now, cells + 1); \
        settle(); \
        CHECK(old == (TYPE)-4 && now == 6 && cells[0] == 77 && cells[2] == 77); \
    } while (0)

#define THEN(VIA, value, call, ...) \
    VIA(call, __VA_ARGS__); \
    shmem_ctx_quiet(reversed); \
    shmem_quiet(); \
    CHECK(VIA(shmem_atomic_fetch, cell) == value)

#define ARITHMETIC(TYPE, VIA, cells) \
    do { \
        TYPE *cell = cells + 1, old[6]; \
        cells[0] = cells[2] = 77; \
        *cell = (TYPE)-1; \
        settle(); \
        THEN(VIA, 0, shmem_atomic_inc, cell); \
        THEN(VIA, 12, shmem_atomic_add, cell, 12); \
        THEN(VIA, 14, shmem_atomic_or, cell, 6); \
        THEN(VIA, 6, shmem_atomic_and, cell, 7); \
        THEN(VIA, 5, shmem_atomic_xor, cell, 3); \
        CHECK(VIA(shmem_atomic_fetch_inc, cell) == 5); \
        CHECK(VIA(shmem_atomic_fetch_add, cell, 6) == 6); \
        CHECK(VIA(shmem_atomic_fetch_or, cell, 6) == 12); \
        CHECK(VIA(shmem_atomic_fetch_and, cell, 7) == 14); \
        CHECK(VIA(shmem_atomic_fetch_xor, cell, 3) == 6); \
        CHECK(VIA(shmem_atomic_compare_swap, cell, 4, 9) == 5); \
        CHECK(VIA(shmem_atomic_compare_swap, cell, 5, 4) == 5); \
        THEN(VIA, 5, shmem_atomic_fetch_inc_nbi, old, cell); \
        THEN(VIA, 12, shmem_atomic_fetch_add_nbi, old + 1, cell, 7); \
        THEN(VIA, 14, shmem_atomic_fetch_or_nbi, old + 2, cell, 6); \
        THEN(VIA, 6, shmem_atomic_fetch_and_nbi, old + 3, cell, 7); \
        THEN(VIA, 5, shmem_atomic_fetch_xor_nbi, old + 4, cell, 3); \
        THEN(VIA, 8, shmem_atomic_compare_swap_nbi, old + 5, cell, 5, 8); \
        CHECK(old[0] == 4 && old[1] == 5 && old[2] == 12); \
        CHECK(old[3] == 14 && old[4] == 6 && old[5] == 5); \
        settle(); \
        CHECK(cells[0] == 77 && cells[2] == 77); \
    } while (0)

/* -1 is the least of the cells in a signed type and the greatest in an unsigned one. */
#define WAITS(TYPE, VIA, cells) \
    do { \
        TYPE values[3] = {4, 9, (TYPE)-1}; \
        const int skip_first[3] = {1, 0, 0}, skip_all[3] = {1, 1, 1}; \
        size_t found[3]; \
        cells[0] = cells[1] = cells[2] = 0; \
        settle(); \
        shmem_p(cells, 4, right); \
        shmem_p(cells + 1, 5, right); \
        shmem_p(cells + 2, (TYPE)-1, right); \
        shmem_wait_until(cells, SHMEM_CMP_EQ, 4); \
        shmem_wait_until_all(cells, 3, NULL, SHMEM_CMP_NE, 0); \
        CHECK(shmem_test(cells + 2, SHMEM_CMP_LT, 1) == ((TYPE)-1 < (TYPE)1)); \
        CHECK(shmem_test(cells, SHMEM_CMP_LE, 4) && !shmem_test(cells, SHMEM_CMP_LT, 4)); \
        CHECK(shmem_test(cells, SHMEM_CMP_GE, 4) && !shmem_test(cells, SHMEM_CMP_GT, 4)); \
        CHECK(!shmem_test_all(cells, 3, NULL, SHMEM_CMP_NE, 4)); \
        CHECK(shmem_test_all(cells, 3, skip_first, SHMEM_CMP_NE, 4)); \
        CHECK(shmem_test_any(cells, 3, skip_first, SHMEM_CMP_EQ, 4) == SIZE_MAX); \
        CHECK(shmem_wait_until_any(cells, 3, NULL, SHMEM_CMP_EQ, 5) == 1); \
        CHECK(shmem_test_some(cells, 3, found, NULL, SHMEM_CMP_NE, 4) == 2); \
        CHECK(shmem_wait_until_some(cells, 3, found, NULL, SHMEM_CMP_EQ, 5) == 1 && *found == 1); \
        CHECK(!shmem_test_all_vector(cells, 3, NULL, SHMEM_CMP_EQ, values)); \
        CHECK(shmem_test_any_vector(cells, 3, skip_first, SHMEM_CMP_EQ, values) == 2); \
        CHECK(shmem_test_some_vector(cells, 3, found, NULL, SHMEM_CMP_EQ, values) == 2); \
        shmem_wait_until_all_vector(cells, 3, NULL, SHMEM_CMP_LE, values); \
        CHECK(shmem_wait_until_any_vector(cells, 3, NULL, SHMEM_CMP_NE, values) == 1); \
        CHECK(shmem_wait_until_some_vector(cells, 3, found, NULL, SHMEM_CMP_EQ, values) == 2); \
        CHECK(found[0] + found[1] == 2 && found[0] != 1); \
        /* Empty sets return at once. */ \
        shmem_wait_until_all(cells, 3, skip_all, SHMEM_CMP_EQ, 0); \
        CHECK(shmem_wait_until_any(cells, 3, skip_all, SHMEM_CMP_EQ, 0) == SIZE_MAX); \
        CHECK(shmem_wait_until_some((TYPE *)NULL, 0, NULL, NULL, SHMEM_CMP_EQ, 0) == 0); \
        CHECK(shmem_test_all(cells, 0, NULL, SHMEM_CMP_EQ, 0)); \
    } while (0)

/* Runs a test on the heap with no context, and on a static variable with one. */
#define ON(TEST, TYPE) \
    do { \
        static TYPE variable[16]; \
        TYPE *cells = (TYPE *)heap; \
        TEST(TYPE, DIRECT, cells); \
        settle(); \
        TEST(TYPE, BY_CONTEXT, variable); \
        settle(); \
    } while (0)

#define ON_WORDS(TEST) \
    ON(TEST, int); \
    ON(TEST, unsigned); \
    ON(TEST, long); \
    ON(TEST, unsigned long long)

static void sized_transfers(unsigned char *cells) {
    unsigned char mine[32], got[34] = {0};
    memset(mine, me + 1, sizeof mine);
    memset(cells, 0, 128);
    settle();
    shmem_putmem(cells, mine, 3, right);
    shmem_put16(cells + 4, mine, 3, right);
    shmem_put128_nbi(cells + 16, mine, 2, right);
    shmem_iput32(cells + 64, mine, 2, 1, 2, right);
    shmem_iput64(cells + 112, mine, -2, 1, 2, right);
    shmem_putmem(NULL, NULL, 0, right);
    settle();
    int written = 0;
    for (int i = 0; i < 128; i++) written += cells[i] == left + 1;
    CHECK(written == 3 + 6 + 32 + 8 + 16 && !cells[3] && !cells[68] && cells[96] && !cells[104]);
    shmem_get64(got + 1, cells + 16, 4, right);
    CHECK(memcmp(got + 1, mine, 32) == 0 && !got[0] && !got[33]);
    settle();
}

static void transfers(void) {
    shmem_team_t backwards;
    CHECK(!shmem_team_split_strided(SHMEM_TEAM_WORLD, pes - 1, -1, pes, NULL, 0, &backwards));
    CHECK(!shmem_team_create_ctx(backwards, SHMEM_CTX_PRIVATE, &reversed));
    void *heap = ALLOCATE(long double, 16);
    uint64_t *signals = ALLOCATE(uint64_t, 1);

    ON(RMA, char);
    ON(RMA, unsigned short);
    ON(RMA, float);
    ON(RMA, size_t);
    ON(RMA, long double);
    sized_transfers((unsigned char *)heap);
    ON_WORDS(SWAPS);
    ON(SWAPS, float);
    ON(SWAPS, double);
    ON_WORDS(ARITHMETIC);
    ON_WORDS(WAITS);
    ON(WAITS, short);
    ON(WAITS, unsigned short);
    CHECK(shmem_signal_fetch(signals) == 10);

    shmem_free(signals);
    shmem_free(heap);
    shmem_ctx_destroy(reversed);
    shmem_team_destroy(backwards);
}
