/* What the C test programs share. They compile as C11 and as C++. */
#ifndef CHECK_H
#define CHECK_H

#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "%s:%d: %s: check failed: %s\n", __FILE__, __LINE__, __func__, \
                    #condition); \
            exit(99); \
        } \
    } while (0)

#define ALLOCATE(TYPE, count) ((TYPE *)shmem_calloc(count, sizeof(TYPE)))

static int me, pes, left, right;

static inline void start(void) {
    shmem_init();
    me = shmem_my_pe();
    pes = shmem_n_pes();
    left = (me + pes - 1) % pes;
    right = (me + 1) % pes;
}

#endif
