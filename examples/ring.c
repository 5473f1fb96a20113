/*
 * Each PE greets its right neighbour. It needs no GPU.
 *
 *   symheap cc ring.c -o ring
 *   symheap run -n 4 ./ring
 */
#include <shmem.h>
#include <stdio.h>

int main(void) {
    shmem_init();
    int me = shmem_my_pe();
    int pes = shmem_n_pes();

    int *sender = shmem_malloc(sizeof *sender);
    uint64_t *arrived = shmem_calloc(1, sizeof *arrived);
    if (!sender || !arrived) shmem_global_exit(1);

    /* The signal is never seen before the data. */
    shmem_put_signal(sender, &me, 1, arrived, 1, SHMEM_SIGNAL_SET, (me + 1) % pes);
    shmem_signal_wait_until(arrived, SHMEM_CMP_EQ, 1);

    int correct = *sender == (me + pes - 1) % pes;
    printf("PE %d of %d heard from PE %d: %s\n", me, pes, *sender, correct ? "ok" : "WRONG");

    shmem_free(arrived);
    shmem_free(sender);
    shmem_finalize();
    return !correct;
}
