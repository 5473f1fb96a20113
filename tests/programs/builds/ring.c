/* The least program that needs the headers and the library. */
#include <shmem.h>

int main(void)
{
    shmem_init();
    int me = shmem_my_pe(), n = shmem_n_pes();
    int *cell = (int *)shmem_malloc(sizeof *cell);
    shmem_int_p(cell, me, (me + 1) % n);
    shmem_barrier_all();
    int wrong = *cell != (me + n - 1) % n;
    shmem_finalize();
    return wrong;
}
