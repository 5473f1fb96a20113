/* A C99 program for OpenSHMEM 1.0: it never calls shmem_finalize. */
#include <mpp/shmem.h>

#include "check.h"

static volatile long flag;
static int count;
static long last_word;

int main(void) {
    start_pes(0);
    start_pes(0);
    me = _my_pe(), pes = _num_pes(), right = (me + 1) % pes, left = (me + pes - 1) % pes;

    long *cell = shrealloc(shmalloc(8), 64);
    *cell = 1;
    shmem_barrier_all();
    CHECK(shmem_swap(cell, 2, right) == 1 && shmem_long_cswap(cell, 2, 3, right) == 2);
    CHECK(shmem_long_fadd(cell, 4, right) == 3 && shmem_long_finc(cell, right) == 7);
    CHECK(shmem_long_fetch(cell, right) == 8);
    shmem_int_inc(&count, 0);
    shmem_int_add(&count, 2, 0);
    shmem_long_set((long *)&flag, me + 1, right);
    shmem_wait(&flag, 0);
    shmem_wait_until(&flag, _SHMEM_CMP_EQ, left + 1);
    shfree(cell);
    CHECK(shmem_int_g(&count, 0) == 3 * pes);

    /* The others are in exit by now, and must still serve this. */
    if (me == 0)
        for (int i = 0; i < 2000; i++) CHECK(shmem_long_finc(&last_word, pes - 1) == i);
    puts("conforms");
    return 0;
}
