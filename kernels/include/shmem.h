/*
 * OpenSHMEM 1.5 for C99, C11 and C++. Under nvcc and NVRTC, queries, RMA, signals, atomics, waits
 * and most team collectives work in kernels too, under the same names.
 */
#ifndef SYMHEAP_SHMEM_H
#define SYMHEAP_SHMEM_H

#include "symheap/common.h"
#ifdef __CUDACC__
#include "symheap/halves.h"
#endif

#define SHMEM_MAJOR_VERSION 1
#define SHMEM_MINOR_VERSION 5
#define SHMEM_MAX_NAME_LEN SYMHEAP_MAX_NAME_LEN
#define SHMEM_VENDOR_STRING SYMHEAP_VENDOR_STRING

#define SHMEM_THREAD_SINGLE SYMHEAP_THREAD_SINGLE
#define SHMEM_THREAD_FUNNELED SYMHEAP_THREAD_FUNNELED
#define SHMEM_THREAD_SERIALIZED SYMHEAP_THREAD_SERIALIZED
#define SHMEM_THREAD_MULTIPLE SYMHEAP_THREAD_MULTIPLE

#define SHMEM_CMP_EQ SYMHEAP_CMP_EQ
#define SHMEM_CMP_NE SYMHEAP_CMP_NE
#define SHMEM_CMP_GT SYMHEAP_CMP_GT
#define SHMEM_CMP_LE SYMHEAP_CMP_LE
#define SHMEM_CMP_LT SYMHEAP_CMP_LT
#define SHMEM_CMP_GE SYMHEAP_CMP_GE

#define SHMEM_SIGNAL_SET SYMHEAP_SIGNAL_SET
#define SHMEM_SIGNAL_ADD SYMHEAP_SIGNAL_ADD

#define SHMEM_MALLOC_ATOMICS_REMOTE 1L
#define SHMEM_MALLOC_SIGNAL_REMOTE 2L

#define SHMEM_TEAM_INVALID SYMHEAP_TEAM_INVALID
#define SHMEM_TEAM_WORLD SYMHEAP_TEAM_WORLD
#define SHMEM_TEAM_SHARED SYMHEAP_TEAM_SHARED
#define SHMEM_TEAM_NUM_CONTEXTS SYMHEAP_TEAM_NUM_CONTEXTS

typedef symheap_team shmem_team_t;

typedef struct {
    int num_contexts;
} shmem_team_config_t;

SYMHEAP_BEGIN

SYMHEAP_COMMON_API(shmem, SHMEM_MAJOR_VERSION, SHMEM_MINOR_VERSION)
#if defined(__CUDACC__) && defined(SYMHEAP_HAS_HALVES)
SYMHEAP_COMMON_HALVES_API(shmem)
SYMHEAP_NAMED(SYMHEAP_HALVES, SYMHEAP_SWAPS, SYMHEAP_THREAD, shmem)
#endif

#ifndef __CUDACC_RTC__
SYMHEAP_COMMON_HOST_API(shmem)
SYMHEAP_ALLOCATORS(shmem, SYMHEAP_HOST_HEAP)

/* All of the heap serves atomics and signals equally well. */
SYMHEAP_HOST_INLINE void *shmem_malloc_with_hints(size_t bytes, long hints) {
    (void)hints;
    return symheap_alloc(__func__, SYMHEAP_HOST_HEAP, bytes, 1, 0, 0);
}

SYMHEAP_HOST_INLINE void *shmem_realloc(void *address, size_t bytes) {
    return symheap_realloc(__func__, address, bytes);
}

SYMHEAP_HOST_INLINE int shmem_pe_accessible(int pe) { return symheap_pe_accessible(__func__, pe); }

SYMHEAP_HOST_INLINE int shmem_addr_accessible(const void *address, int pe) {
    return symheap_addr_accessible(__func__, address, pe);
}

/* From OpenSHMEM 1.6. */
SYMHEAP_HOST_INLINE void *shmem_team_ptr(shmem_team_t team, const void *dest, int pe) {
    return symheap_ptr(__func__, team, dest, pe);
}

SYMHEAP_HOST_INLINE int shmem_team_get_config(shmem_team_t team, long mask,
                                              shmem_team_config_t *config) {
    int unwanted;
    if (!(mask & SHMEM_TEAM_NUM_CONTEXTS)) return symheap_team_contexts(__func__, team, &unwanted);
    return config ? symheap_team_contexts(__func__, team, &config->num_contexts) : 1;
}

SYMHEAP_HOST_INLINE void shmem_set_lock(volatile long *lock) { symheap_set_lock(__func__, lock); }

SYMHEAP_HOST_INLINE int shmem_test_lock(volatile long *lock) {
    return symheap_test_lock(__func__, lock);
}

SYMHEAP_HOST_INLINE void shmem_clear_lock(volatile long *lock) {
    symheap_clear_lock(__func__, lock);
}

/* The standard leaves this to profilers: a library returns at once. */
SYMHEAP_HOST_INLINE void shmem_pcontrol(int level, ...) { (void)level; }

SYMHEAP_NAMED(SYMHEAP_LONG_DOUBLES, SYMHEAP_RMA, SYMHEAP_HOST, shmem)
SYMHEAP_NAMED(SYMHEAP_SWAPPABLES, SYMHEAP_SWAPS_NBI, SYMHEAP_HOST, shmem)
SYMHEAP_NAMED(SYMHEAP_WORDS, SYMHEAP_INTEGER_ATOMICS_NBI, SYMHEAP_HOST, shmem)

SYMHEAP_HOST_EXCHANGES_OF(SYMHEAP_HOST, shmem, mem, void, 1)
SYMHEAP_NAMED(SYMHEAP_NUMBERS, SYMHEAP_HOST_EXCHANGES, SYMHEAP_HOST, shmem)
SYMHEAP_NAMED(SYMHEAP_LONG_DOUBLES, SYMHEAP_HOST_EXCHANGES, SYMHEAP_HOST, shmem)
SYMHEAP_NAMED(SYMHEAP_LONG_DOUBLES, SYMHEAP_COLLECTIVES, SYMHEAP_HOST, shmem)
SYMHEAP_NAMED(SYMHEAP_COMPLEXES, SYMHEAP_ARITHMETIC_REDUCTIONS, SYMHEAP_HOST, shmem)

#include "symheap/active_sets.h"
#include "symheap/contexts.h"
#include "symheap/deprecated.h"
#endif

#if defined(__cplusplus)
#include "symheap/overloads.h"
#elif defined(__STDC_VERSION__) && __STDC_VERSION__ >= 201112L
#include "symheap/generics.h"
#endif

SYMHEAP_END

#endif
