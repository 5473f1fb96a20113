/* Broadcast, collect, fcollect and alltoall(s), at sizes around each change of algorithm. No
   barrier parts one call from the next, so a call that returns too early spoils a result. */
#include "check.h"

enum { MOST = 70011, MOST_PES = 8, GUARD = 0xA5A5, ROOM = 2 * MOST * MOST_PES + 1 };
static const size_t counts[] = {0, 1, 3, 245, 1025, 6001, 22001, MOST};
static const int constants[MOST] = {7, [MOST / 2] = 8, [MOST - 1] = 9};

static int static_source[ROOM], static_dest[ROOM];
static long pSync[SHMEM_SYNC_SIZE];
static int *source, *dest;
static int stamp; /* Differs for each call, so that stale data cannot pass. */

static int value(int member, size_t i) { return stamp * 1000003 + member * 50021 + (int)i; }

static void prepare(int me, size_t source_count, size_t dest_count)
{
    stamp = stamp % 1000 + 1;
    for (size_t i = 0; i < source_count; i++) source[i] = value(me, i);
    for (size_t i = 0; i <= dest_count; i++) dest[i] = GUARD;
}

static void on_team(shmem_team_t team, size_t count)
{
    int me = shmem_team_my_pe(team), n = shmem_team_n_pes(team);
    int root = (int)(count % n);

    prepare(me, count, count);
    CHECK(shmem_int_broadcast(team, dest, source, count, root) == 0);
    for (size_t i = 0; i < count; i++) CHECK(dest[i] == value(root, i));
    CHECK(dest[count] == GUARD);

    prepare(me, count, 0);
    shmem_int_broadcast(team, source, source, count, n - 1);
    for (size_t i = 0; i < count; i++) CHECK(source[i] == value(n - 1, i));

    prepare(me, count, n * count);
    shmem_int_fcollect(team, dest, source, count);
    for (size_t i = 0; i < n * count; i++) CHECK(dest[i] == value(i / count, i % count));
    CHECK(dest[n * count] == GUARD);

    /* Member m gives count * (m % 3) / 2 elements: none, half or all. */
    prepare(me, count, n * count);
    shmem_int_collect(team, dest, source, count * (me % 3) / 2);
    size_t at = 0;
    for (int m = 0; m < n; m++)
        for (size_t i = 0; i < count * (m % 3) / 2; i++) CHECK(dest[at++] == value(m, i));
    CHECK(dest[at] == GUARD);

    prepare(me, n * count, n * count);
    shmem_int_alltoall(team, dest, source, count);
    for (size_t i = 0; i < n * count; i++) CHECK(dest[i] == value(i / count, me * count + i % count));
    CHECK(dest[n * count] == GUARD);

    prepare(me, n * count, 0);
    shmem_int_alltoall(team, source, source, count);
    for (size_t i = 0; i < n * count; i++) CHECK(source[i] == value(i / count, me * count + i % count));

    /* The source is the first part of dest, where member 0's data belongs. */
    prepare(me, count, 0);
    shmem_int_fcollect(team, source, source, count);
    for (size_t i = 0; i < n * count; i++) CHECK(source[i] == value(i / count, i % count));

    if (count > 1025) return;
    prepare(me, 3 * n * count, 2 * n * count);
    shmem_int_alltoalls(team, dest, source, 2, 3, count);
    for (size_t i = 0; i < n * count; i++) {
        CHECK(dest[2 * i] == value(i / count, 3 * (me * count + i % count)));
        CHECK(dest[2 * i + 1] == GUARD);
    }
}

static void on_active_set(int start, int log_stride, int n, size_t count)
{
    int offset = shmem_my_pe() - start, me = offset >> log_stride;
    stamp = (int)count % 900 + start;
    if (offset < 0 || offset % (1 << log_stride) || me >= n) return;

    prepare(me, count, count);
    shmem_broadcast32(dest, source, count, n - 1, start, log_stride, n, pSync);
    for (size_t i = 0; i < count; i++) CHECK(dest[i] == (me == n - 1 ? GUARD : value(n - 1, i)));
    shmem_barrier(start, log_stride, n, pSync);

    prepare(me, count, n * count);
    shmem_fcollect32(dest, source, count, start, log_stride, n, pSync);
    for (size_t i = 0; i < n * count; i++) CHECK(dest[i] == value(i / count, i % count));
    for (size_t i = 0; i < LENGTH(pSync); i++) CHECK(pSync[i] == SHMEM_SYNC_VALUE);
}

/* Peers cannot reach a constant. */
static void from_constants(int n)
{
    prepare(0, 0, MOST);
    shmem_int_broadcast(SHMEM_TEAM_WORLD, dest, constants, MOST, n / 2);
    CHECK(memcmp(dest, constants, sizeof constants) == 0 && dest[MOST] == GUARD);
}

/* A barrier completes puts, and holds everyone until the last PE arrives. */
static void barriers(int me, int n)
{
    for (int round = 1; round <= 25; round++) {
        shmem_int_put_nbi(&dest[round], &round, 1, (me + round) % n);
        shmem_barrier_all();
        CHECK(dest[round] == round);
        /* So does a sync. In static data, and when large, a put can be overtaken. */
        for (int i = 0; i < 9000; i++) source[i] = round;
        shmem_int_put_nbi(&static_dest[round % 2 * 9000], source, 9000, (me + round) % n);
        shmem_sync_all();
        CHECK(static_dest[round % 2 * 9000 + 8999] == round);
    }
}

int main(void)
{
    shmem_init();
    int me = shmem_my_pe(), n = shmem_n_pes();
    CHECK(n <= MOST_PES);
    int *heap = shmem_calloc(2 * ROOM, sizeof(int));
    source = heap, dest = heap + ROOM;
    barriers(me, n);

    shmem_team_t reversed;
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, n - 1, -2, (n + 1) / 2, NULL, 0, &reversed) == 0);
    for (size_t c = 0; c < LENGTH(counts); c++) {
        if (n > 3 && counts[c] == MOST) break; /* More PEs change algorithm sooner. */
        stamp = 0;
        on_team(SHMEM_TEAM_WORLD, counts[c]);
        if (reversed != SHMEM_TEAM_INVALID) on_team(reversed, counts[c]);
        /* Sets that overlap, so that a pair of PEs meets in several roles. */
        on_active_set(0, 0, n, counts[c]);
        on_active_set(0, 1, (n + 1) / 2, counts[c]);
        on_active_set(1, 0, n - 1, counts[c]);
    }
    from_constants(n);
    /* Static data takes another path than messages do, so they could overtake it. */
    dest = static_dest, stamp = 0;
    on_team(SHMEM_TEAM_WORLD, 22001);
    source = static_source;
    on_team(SHMEM_TEAM_WORLD, 3);
    on_team(SHMEM_TEAM_WORLD, 5000);
    on_team(SHMEM_TEAM_WORLD, 22001);
    shmem_finalize();
    return 0;
}
