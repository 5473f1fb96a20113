/* What every test of start-up ends with: each PE must have reached every other. */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: not %s\n", __LINE__, #condition), exit(99)))

static inline void check_all_pairs(void) {
    int me = shmem_my_pe(), pes = shmem_n_pes();
    int *heard = shmem_calloc(pes, sizeof *heard);
    for (int pe = 0; pe < pes; pe++) shmem_int_p(&heard[me], me * pes + pe + 1, pe);
    shmem_barrier_all();
    for (int pe = 0; pe < pes; pe++) CHECK(heard[pe] == pe * pes + me + 1);
    shmem_free(heard);
}
