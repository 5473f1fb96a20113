/* Puts and gets of random size and alignment, from 0 bytes up, between every kind of memory. The
 * bytes around each transfer must keep their values. Then all PEs contend for atomics.
 */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_BITS = 19, GUARD = 64, SPAN = (1 << MOST_BITS) + 3 * GUARD, ROUNDS = 60, ADDS = 50 };

static unsigned char static_target[SPAN], static_local[SPAN], expected[SPAN];
static int me, pes;

static void check(int holds, const char *what, int round) {
    if (holds) return;
    fprintf(stderr, "PE %d: %s is wrong in round %d\n", me, what, round);
    shmem_global_exit(1);
}

/* All PEs draw the same numbers. */
static size_t below(size_t bound) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % bound;
}

/* `len` bytes of PE `pe`'s data at `start`, with guards up to `end`. */
static void fill(unsigned char *bytes, size_t start, size_t len, size_t end, int guard, int pe) {
    memset(bytes, guard, end);
    for (size_t i = 0; i < len; i++) bytes[start + i] = (i * 131 + (i >> 8) + len + pe) % 251;
}

static void transfers(void) {
    unsigned char *targets[] = {shmem_malloc(SPAN), static_target};
    unsigned char *locals[] = {shmem_malloc(SPAN), static_local, malloc(SPAN)};
    int next = (me + 1) % pes, previous = (me + pes - 1) % pes;
    for (int round = 0; round < ROUNDS; round++) {
        unsigned char *target = targets[below(2)], *local = locals[below(3)];
        size_t len = below((size_t)1 << round % (MOST_BITS + 1)), end = len + 3 * GUARD;
        size_t there = GUARD + below(GUARD), here = GUARD + below(GUARD);
        int blocking = below(2);

        memset(target, 0xfe, end);
        fill(local, here, len, end, 0xfd, me);
        shmem_barrier_all();
        (blocking ? shmem_putmem : shmem_putmem_nbi)(target + there, local + here, len, next);
        if (!blocking) shmem_quiet();
        memset(local, 0xff, end);
        shmem_barrier_all();
        fill(expected, there, len, end, 0xfe, previous);
        check(!memcmp(target, expected, end), "a put", round);

        (blocking ? shmem_getmem : shmem_getmem_nbi)(local + here, target + there, len, next);
        if (!blocking) shmem_quiet();
        fill(expected, here, len, end, 0xff, me);
        check(!memcmp(local, expected, end), "a get", round);
        shmem_barrier_all();
    }
    free(locals[2]);
}

static void atomics(void) {
    struct words {
        uint64_t wide;
        unsigned narrow, neighbour;
    } *words = shmem_calloc(1, sizeof *words);
    for (int i = 0; i < ADDS; i++) {
        shmem_uint64_atomic_add(&words->wide, 1, 0);
        shmem_uint64_atomic_xor(&words->wide, (uint64_t)1 << 63, 0);
        shmem_uint_atomic_fetch_add(&words->narrow, 1, 0);
        if (me == 1) shmem_uint_p(&words->neighbour, i + 1, 0);
    }
    shmem_barrier_all();
    check(shmem_uint64_atomic_fetch(&words->wide, 0) == (uint64_t)ADDS * pes, "a 64-bit sum", 0);
    check(shmem_uint_atomic_fetch(&words->narrow, 0) == (unsigned)ADDS * pes, "a 32-bit sum", 0);
    check(shmem_uint_g(&words->neighbour, 0) == ADDS, "its neighbour", 0);
}

int main(void) {
    shmem_init();
    me = shmem_my_pe();
    pes = shmem_n_pes();
    transfers();
    atomics();
    shmem_finalize();
    return 0;
}
