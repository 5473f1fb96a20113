/* Makes the mistake that its argument names, on PE 1 of 3. */
#include <unistd.h>

#include "check.h"

static long data[64], pSync[SHMEM_SYNC_SIZE], lock;

int main(int argc, char **argv)
{
    shmem_init();
    CHECK(argc == 2);
    int odd = shmem_my_pe() == 1;
    shmem_team_t world = SHMEM_TEAM_WORLD, team;
    shmem_team_split_strided(world, 0, 1, 3, NULL, 0, &team);
    long local[4];

#define MISTAKE(name) if (strcmp(argv[1], name) == 0)
    MISTAKE("kind") odd ? shmem_barrier_all() : (void)shmem_long_sum_reduce(world, data, data, 1);
    MISTAKE("count") shmem_long_fcollect(team, data, data + 32, odd ? 7 : 5);
    MISTAKE("root") shmem_long_broadcast(world, data, data, 1, odd ? 2 : 0);
    MISTAKE("operation") (odd ? shmem_long_max_reduce : shmem_long_sum_reduce)(world, data, data, 1);
    MISTAKE("split") shmem_team_split_strided(world, 0, 1, odd ? 9 : 2, NULL, 0, &team);
    MISTAKE("allocation") odd ? (void)shmem_malloc(4321) : shmem_barrier_all();
    MISTAKE("finalize") if (!odd) shmem_barrier_all();
    MISTAKE("finalize-team") if (!odd) shmem_team_sync(team);
    MISTAKE("finalize-active-set") if (shmem_my_pe() == 2) shmem_barrier(1, 0, 2, pSync);
    MISTAKE("allocation-team") odd ? (void)shmem_malloc(8) : (void)shmem_team_sync(team);
    MISTAKE("bad-root") shmem_long_broadcast(world, data, data, 1, odd ? 3 : 0);
    MISTAKE("not-symmetric") shmem_long_sum_reduce(world, odd ? local : data, data, 1);
    MISTAKE("outside-set") if (odd) shmem_barrier(0, 1, 2, pSync);
    MISTAKE("destroyed") if (odd) shmem_team_destroy(team), shmem_team_sync(team);
    MISTAKE("unlock") if (odd) shmem_clear_lock(&lock);
    MISTAKE("relock") if (odd) shmem_set_lock(&lock), shmem_set_lock(&lock);
    /* No mistake: PE 0 waits in finalize while PE 2 waits, on another channel, for a late PE 1. */
    MISTAKE("none") if (shmem_my_pe() > 0) usleep(odd ? 1800000 : 0), shmem_barrier(1, 0, 2, pSync);
    shmem_finalize();
    return 0;
}
