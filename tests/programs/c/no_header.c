/* Links as a configure script's probe does: with its own declarations, and no header of ours. */
#include <stdio.h>

void shmem_init(void), shmem_barrier_all(void), shmem_finalize(void);
int shmem_my_pe(void), shmem_n_pes(void);

int main(void) {
    shmem_init();
    printf("PE %d of %d\n", shmem_my_pe(), shmem_n_pes());
    shmem_barrier_all();
    shmem_finalize();
    return 0;
}
