/*
 * What a PE costs. PE 0 prints "name value unit" lines.
 *
 *   growth idle       its memory and processor time while the program sleeps
 *   growth COUNT      the time and memory that COUNT live allocations take
 */
#define _POSIX_C_SOURCE 200809L

#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { IDLE_SECONDS = 3 };

static double seconds(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return (double)t.tv_sec + 1e-9 * (double)t.tv_nsec;
}

static double status_kib(const char *field) {
    char line[256];
    double value = -1;
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status))
        if (strncmp(line, field, strlen(field)) == 0) value = atof(line + strlen(field));
    if (!status || value < 0) shmem_global_exit(1);
    fclose(status);
    return value;
}

static void idle(void) {
    shmem_barrier_all();
    double start = seconds(CLOCK_PROCESS_CPUTIME_ID);
    sleep(IDLE_SECONDS);
    double used = seconds(CLOCK_PROCESS_CPUTIME_ID) - start;
    if (shmem_my_pe() != 0) return;
    printf("resident %.1f MiB\n", (status_kib("VmRSS:") + status_kib("VmPTE:")) / 1024);
    printf("processor %.3f %%\n", 100 * used / IDLE_SECONDS);
}

/* Every other block is freed and taken again at another size, so the heap has holes. */
static void allocate(int count) {
    void **blocks = calloc(count, sizeof *blocks);
    if (!blocks) shmem_global_exit(1);
    double kib = status_kib("RssAnon:"), start = seconds(CLOCK_MONOTONIC);
    for (int i = 0; i < count; i++) blocks[i] = shmem_malloc(64 + i % 7 * 64);
    for (int i = 0; i < count; i += 2) shmem_free(blocks[i]);
    for (int i = 0; i < count; i += 2) blocks[i] = shmem_malloc(64 + i % 11 * 64);
    kib = status_kib("RssAnon:") - kib;
    for (int i = 0; i < count; i++) {
        if (!blocks[i]) shmem_global_exit(1);
        shmem_free(blocks[i]);
    }
    double taken = seconds(CLOCK_MONOTONIC) - start;
    if (shmem_my_pe() == 0) printf("call %.3f us\nbookkeeping %.0f KiB\n", 1e6 * taken / (3 * count), kib);
    free(blocks);
}

int main(int argc, char **argv) {
    shmem_init();
    if (argc > 1 && atoi(argv[1]) > 0)
        allocate(atoi(argv[1]));
    else
        idle();
    shmem_finalize();
    return 0;
}
