/* Registered static data stays with a forked child, and stays reachable in its parent. */
#include <shmem.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static int value = 7;

int main(void) {
    shmem_init();
    int me = shmem_my_pe(), status = 0;
    pid_t child = fork();
    if (child == 0) _exit(value++);
    /* With copy-on-write, this is the write that would move the page away from the NIC. */
    value = 100 + me;
    if (child < 0 || waitpid(child, &status, 0) != child) return 1;
    shmem_barrier_all();
    int next = (me + 1) % shmem_n_pes();
    int theirs = shmem_int_g(&value, next);
    printf("child's status %#x, neighbour's value %d\n", status, theirs);
    shmem_finalize();
    return !(WIFEXITED(status) && WEXITSTATUS(status) == 7 && theirs == 100 + next);
}
