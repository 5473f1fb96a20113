/*
 * A job that stands still until PE 0 gets SIGUSR1: PE 1 waits for a variable, PE 2 for a lock, and
 * the others in a barrier. With the argument "die", PE 0 is then killed.
 */
#include <shmem.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

int main(int argc, char **argv) {
    sigset_t release;
    sigemptyset(&release);
    sigaddset(&release, SIGUSR1);
    sigprocmask(SIG_BLOCK, &release, NULL);

    shmem_init();
    int me = shmem_my_pe();
    long *words = shmem_calloc(4, sizeof *words), *flag = &words[1], *lock = &words[2];
    *flag = -7;
    if (me == 0) shmem_set_lock(lock);
    shmem_barrier_all();

    if (me == 0) {
        puts("holding");
        fflush(stdout);
        /* Like a sleep, this ends early if a signal handler runs on this thread. */
        if (sigtimedwait(&release, NULL, &(struct timespec){.tv_sec = 3600}) != SIGUSR1) return 3;
        if (argc > 1 && strcmp(argv[1], "die") == 0) raise(SIGKILL);
        shmem_putmem(words, "12345", 5, 3);
        shmem_long_p(flag, 42, 1);
        shmem_fence();
        shmem_long_atomic_fetch_add(&words[3], 1, 2);
        shmem_quiet();
        shmem_clear_lock(lock);
    }
    if (me == 1) shmem_long_wait_until(flag, SHMEM_CMP_GE, 42);
    if (me == 2) shmem_set_lock(lock), shmem_clear_lock(lock);
    shmem_barrier_all();
    shmem_long_sum_reduce(SHMEM_TEAM_WORLD, words, words, 4);
    for (int put = 0; argc > 1 && put < 1000; put++) shmem_long_p(flag, put, me);
    shmem_finalize();

    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    return sigismember(&blocked, SIGQUIT) ? 4 : 0;
}
