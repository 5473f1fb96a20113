/*
 * PE 0 makes the mistake that the argument names, while the others wait for it. Each PE first
 * prints its process id, and waits for the file GO if there is a second argument.
 */
#include "check.h"

#include <unistd.h>

/* The whole heap, given SYMHEAP_HEAP_SIZE=2M. */
enum { HEAP_BYTES = 2 << 20 };

#define MISTAKE(name) if (strcmp(mistake, name) == 0)

static void alone(const char *mistake, char *heap) {
    long poison[4], local = 0;
    memset(poison, 0xa5, sizeof poison);
    long *first = (long *)heap, *last = (long *)(heap + HEAP_BYTES) - 1;
    uint64_t *signal = (uint64_t *)heap + 8;
    shmem_ctx_t ctx;

    MISTAKE("pe-too-high") shmem_long_p(first, *poison, pes);
    MISTAKE("pe-negative") shmem_long_put(first, poison, 1, -1);
    MISTAKE("pe-of-nothing") shmem_putmem(first, poison, 0, 77);
    MISTAKE("pe-of-atomic") shmem_long_atomic_fetch_add(first, *poison, 1000);
    MISTAKE("pe-of-team") {
        CHECK(!shmem_team_create_ctx(SHMEM_TEAM_SHARED, 0, &ctx));
        shmem_ctx_long_p(ctx, first, *poison, 5);
    }
    MISTAKE("stack") shmem_long_put(&local, poison, 1, 1);
    MISTAKE("malloc") shmem_long_get(&local, malloc(8), 1, 1);
    MISTAKE("constant") shmem_putmem((void *)"read-only", poison, 2, 1);
    MISTAKE("null") shmem_long_atomic_inc(NULL, 1);
    MISTAKE("wait-on-stack") shmem_long_wait_until(&local, SHMEM_CMP_EQ, 1);
    MISTAKE("past-end") shmem_long_put(last, poison, 2, 1);
    MISTAKE("get-past-end") shmem_long_get_nbi(poison, last, 2, 1);
    MISTAKE("stride-past-end") shmem_long_iput(last - 2, poison, 2, 1, 3, 1);
    MISTAKE("stride-before-start") shmem_long_iput(first + 2, poison, -2, 1, 3, 1);
    MISTAKE("count-wraps") shmem_long_put(first, poison, SIZE_MAX / 8 + 2, 1);
    MISTAKE("stride-wraps") shmem_long_iput(first, poison, PTRDIFF_MAX / 4 + 1, 1, 2, 1);
    MISTAKE("null-source") shmem_long_put(first, NULL, 1, 1);
    MISTAKE("signal-on-stack")
    shmem_long_put_signal(first, poison, 1, (uint64_t *)&local, 1, SHMEM_SIGNAL_SET, 1);
    MISTAKE("signalled-past-end")
    shmem_long_put_signal(last, poison, 2, signal, (uint64_t)*poison, SHMEM_SIGNAL_SET, 1);
    MISTAKE("signal-operation") shmem_long_put_signal(first, poison, 1, signal, 1, 42, 1);
    MISTAKE("misaligned") shmem_long_atomic_set((long *)(heap + 4), *poison, 1);
    MISTAKE("comparison") shmem_long_test(first, 42, 0);
    MISTAKE("invalid-context") shmem_ctx_long_p(SHMEM_CTX_INVALID, first, *poison, 1);
    MISTAKE("team") shmem_team_sync(42);
    MISTAKE("root") shmem_long_broadcast(SHMEM_TEAM_WORLD, first, first + 1, 1, 42);
    MISTAKE("free") shmem_free(heap + 64);
}

static void together(const char *mistake, char *heap) {
    MISTAKE("sizes-differ") shmem_malloc(me == 1 ? 2000 : 1000);
    MISTAKE("calls-differ") me == 1 ? shmem_free(heap) : (void)shmem_malloc(1000);
    MISTAKE("malloc-or-barrier") me == 1 ? shmem_barrier_all() : (void)shmem_malloc(1000);
    MISTAKE("barrier-or-finalize") me == 1 ? shmem_barrier_all() : shmem_finalize();
    MISTAKE("counts-differ") shmem_char_sum_reduce(SHMEM_TEAM_WORLD, heap, heap + 1000, 111 + me);
    MISTAKE("after-finalize") {
        shmem_finalize();
        shmem_char_p(heap, 1, 0);
    }
}

int main(int argc, char **argv) {
    const char *mistake = argv[1];
    MISTAKE("before-init") shmem_malloc(8);
    start();
    char *heap = shmem_malloc(HEAP_BYTES);
    CHECK(heap);
    printf("pid %d\n", (int)getpid());
    fflush(stdout);
    while (argc > 2 && access(argv[2], F_OK) != 0) usleep(1000);
    shmem_barrier_all();

    if (me == 0) alone(mistake, heap);
    together(mistake, heap);
    shmem_barrier_all();
    puts("went unnoticed");
    shmem_finalize();
    return 0;
}
