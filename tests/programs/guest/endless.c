/* Puts to the next PE and waits for the previous one, until the job fails. There is no quiet, so
 * nobody asks whether a put arrived. Each PE prints its process id once traffic flows. */
#include <shmem.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
    static long word;
    shmem_init();
    int me = shmem_my_pe();
    shmem_barrier_all();
    printf("PE %d runs as %d\n", me, (int)getpid());
    fflush(stdout);
    for (long round = 1;; round++) {
        shmem_long_p(&word, round, (me + 1) % shmem_n_pes());
        shmem_long_wait_until(&word, SHMEM_CMP_GE, round);
        usleep(1000);
    }
}
