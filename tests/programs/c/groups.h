/* Teams, contexts, collectives and locks. Part of conformance.c. */
#include "check.h"

enum { MOST_PES = 8 };

static void teams(void) {
    shmem_team_t odd, row, column, none, found;
    shmem_team_config_t config = {3};
    shmem_ctx_t ctx;

    CHECK(!shmem_team_split_strided(SHMEM_TEAM_WORLD, 1, 2, pes / 2, &config,
                                    SHMEM_TEAM_NUM_CONTEXTS, &odd));
    config.num_contexts = 0;
    if (me % 2) {
        CHECK(shmem_team_my_pe(odd) == me / 2 && shmem_team_n_pes(odd) == pes / 2);
        CHECK(shmem_team_translate_pe(odd, 0, SHMEM_TEAM_WORLD) == 1);
        CHECK(shmem_team_translate_pe(SHMEM_TEAM_WORLD, 0, odd) == -1);
        CHECK(!shmem_team_get_config(odd, SHMEM_TEAM_NUM_CONTEXTS, &config));
        CHECK(config.num_contexts == 3);
        CHECK(shmem_team_ptr(odd, &me, me / 2) == &me && !shmem_team_ptr(odd, &me, pes));
        CHECK(!shmem_team_create_ctx(odd, 0, &ctx));
        CHECK(!shmem_ctx_get_team(ctx, &found) && found == odd);
        CHECK(!shmem_sync(odd));
    } else {
        CHECK(odd == SHMEM_TEAM_INVALID && shmem_team_my_pe(odd) == -1);
        CHECK(shmem_team_get_config(odd, SHMEM_TEAM_NUM_CONTEXTS, &config));
        CHECK(!shmem_team_ptr(odd, &me, 0));
        CHECK(shmem_team_create_ctx(odd, 0, &ctx) && ctx == SHMEM_CTX_INVALID);
        CHECK(shmem_ctx_get_team(ctx, &found) && found == SHMEM_TEAM_INVALID);
        shmem_ctx_fence(ctx);
        shmem_ctx_quiet(ctx);
        shmem_ctx_destroy(ctx);
    }
    shmem_team_destroy(odd);
    CHECK(!shmem_ctx_get_team(SHMEM_CTX_DEFAULT, &found) && found == SHMEM_TEAM_WORLD);

    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, pes + 1, NULL, 0, &none));
    CHECK(none == SHMEM_TEAM_INVALID);
    CHECK(!shmem_team_split_2d(SHMEM_TEAM_WORLD, 2, NULL, 0, &row, NULL, 0, &column));
    CHECK(shmem_team_my_pe(row) == me % 2 && shmem_team_my_pe(column) == me / 2);
    shmem_team_destroy(row);
    shmem_team_destroy(column);
}

/* PE 0 gives -1, so that a wrong signedness shows in min and max. */
#define REDUCTIONS(TYPE) \
    do { \
        static TYPE source, dest[4]; \
        TYPE sum = (TYPE)-1, product = sum, least = sum, most = sum; \
        for (int pe = 1; pe < pes; pe++) { \
            sum += (TYPE)(pe + 1), product *= (TYPE)(pe + 1); \
            if ((TYPE)(pe + 1) < least) least = (TYPE)(pe + 1); \
            if ((TYPE)(pe + 1) > most) most = (TYPE)(pe + 1); \
        } \
        source = me ? (TYPE)(me + 1) : (TYPE)-1; \
        CHECK(!shmem_sum_reduce(SHMEM_TEAM_WORLD, dest, &source, 1)); \
        CHECK(!shmem_prod_reduce(SHMEM_TEAM_WORLD, dest + 1, &source, 1)); \
        CHECK(!shmem_min_reduce(SHMEM_TEAM_WORLD, dest + 2, &source, 1)); \
        CHECK(!shmem_max_reduce(SHMEM_TEAM_WORLD, dest + 3, &source, 1)); \
        CHECK(dest[0] == sum && dest[1] == product && dest[2] == least && dest[3] == most); \
    } while (0)

#define COMPLEX_SUM(TYPE) \
    do { \
        static TYPE _Complex source, dest; \
        __real__ source = 1, __imag__ source = 2; \
        CHECK(!shmem_sum_reduce(SHMEM_TEAM_WORLD, &dest, &source, 1)); \
        CHECK(__real__ dest == pes && __imag__ dest == 2 * pes); \
    } while (0)

static void reductions(void) {
    REDUCTIONS(char);
    REDUCTIONS(unsigned char);
    REDUCTIONS(short);
    REDUCTIONS(unsigned);
    REDUCTIONS(long long);
    REDUCTIONS(float);
    REDUCTIONS(double);
    REDUCTIONS(long double);
    COMPLEX_SUM(float);
    COMPLEX_SUM(double);

    static uint16_t bits, dest[3];
    bits = (uint16_t)(1 | 2 << me);
    shmem_and_reduce(SHMEM_TEAM_WORLD, dest, &bits, 1);
    shmem_or_reduce(SHMEM_TEAM_WORLD, dest + 1, &bits, 1);
    shmem_xor_reduce(SHMEM_TEAM_WORLD, dest + 2, &bits, 1);
    CHECK(dest[0] == 1 && dest[1] == (2 << pes) - 1 && dest[2] == (2 << pes) - 2 + pes % 2);
}

/* The same exchanges on the world as a team and as an active set. */
static void exchanges(int as_set) {
    static long sync[SHMEM_SYNC_SIZE];
    static int32_t source[3 * MOST_PES], dest[5][MOST_PES * MOST_PES];
    for (int i = 0; i < 3 * MOST_PES; i++) source[i] = 100 * me + i;
    memset(dest, 0, sizeof dest);
    shmem_sync_all();
    if (as_set) {
        shmem_broadcast32(dest[0], source, 2, 1, 0, 0, pes, sync);
        shmem_sync_all();
        shmem_fcollect32(dest[1], source, 2, 0, 0, pes, sync);
        shmem_sync_all();
        shmem_collect32(dest[2], source, (size_t)me, 0, 0, pes, sync);
        shmem_sync_all();
        shmem_alltoall32(dest[3], source, 2, 0, 0, pes, sync);
        shmem_sync_all();
        shmem_alltoalls32(dest[4], source, 2, 3, 1, 0, 0, pes, sync);
    } else {
        shmem_broadcast(SHMEM_TEAM_WORLD, dest[0], source, 2, 1);
        shmem_fcollect(SHMEM_TEAM_WORLD, dest[1], source, 2);
        shmem_collect(SHMEM_TEAM_WORLD, dest[2], source, (size_t)me);
        shmem_alltoall(SHMEM_TEAM_WORLD, dest[3], source, 2);
        shmem_alltoalls(SHMEM_TEAM_WORLD, dest[4], source, 2, 3, 1);
    }
    /* Only a team's broadcast writes the root's dest. */
    CHECK(dest[0][1] == (as_set && me == 1 ? 0 : 101) && dest[0][2] == 0);
    for (int pe = 0; pe < pes; pe++) {
        CHECK(dest[1][2 * pe + 1] == 100 * pe + 1);
        for (int i = 0; i < pe; i++) CHECK(dest[2][pe * (pe - 1) / 2 + i] == 100 * pe + i);
        CHECK(dest[3][2 * pe + 1] == 100 * pe + 2 * me + 1);
        CHECK(dest[4][2 * pe] == 100 * pe + 3 * me && dest[4][2 * pe + 1] == 0);
    }
    for (int i = 0; i < SHMEM_SYNC_SIZE; i++) CHECK(sync[i] == SHMEM_SYNC_VALUE);
    shmem_sync_all();
}

static void even_active_set(void) {
    static long sync[3][SHMEM_SYNC_SIZE], work[SHMEM_REDUCE_MIN_WRKDATA_SIZE], mine, sum;
    int members = (pes + 1) / 2;
    mine = me;
    if (me % 2) return;
    shmem_barrier(0, 1, members, sync[0]);
    shmem_long_sum_to_all(&sum, &mine, 1, 0, 1, members, work, sync[1]);
    shmem_sync(0, 1, members, sync[2]);
    CHECK(sum == members * (members - 1));
}

static void locks(void) {
    static long lock, count;
    for (int round = 0; round < 10; round++) {
        shmem_set_lock(&lock);
        shmem_p(&count, shmem_g(&count, 0) + 1, 0);
        shmem_clear_lock(&lock);
    }
    shmem_barrier_all();
    CHECK(shmem_g(&count, 0) == 10 * pes);
    if (me == 0) CHECK(shmem_test_lock(&lock) == 0);
    shmem_barrier_all();
    if (me != 0) CHECK(shmem_test_lock(&lock) == 1);
    shmem_barrier_all();
    if (me == 0) shmem_clear_lock(&lock);
}

static void groups(void) {
    CHECK(pes >= 2 && pes <= MOST_PES);
    teams();
    reductions();
    exchanges(0);
    exchanges(1);
    even_active_set();
    locks();
}
