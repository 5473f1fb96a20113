/*
 * The forms in which a function can be offered. Each family of functions is written once, over a
 * form F, which supplies:
 *
 *   F(result, name, parameters...)   the head of the definition
 *   F_DO(host, device, stream)       the one of three statements that applies
 *   F_CONTEXT, F_SCOPE               the context on the host; the threads that call on the device
 */
#ifndef SYMHEAP_FORMS_H
#define SYMHEAP_FORMS_H

#include "types.h"

#define SYMHEAP_HOST_INLINE static __inline__ __attribute__((__unused__))
#define SYMHEAP_DEVICE_INLINE static __device__ __forceinline__

#if defined(__CUDACC_RTC__)
#define SYMHEAP_INLINE SYMHEAP_DEVICE_INLINE
#elif defined(__CUDACC__)
#define SYMHEAP_INLINE static __host__ __device__ __forceinline__
#else
#define SYMHEAP_INLINE SYMHEAP_HOST_INLINE
#endif

#ifdef __CUDA_ARCH__
#define SYMHEAP_EITHER(on_host, on_device) on_device
#else
#define SYMHEAP_EITHER(on_host, on_device) on_host
#endif

/* For the host and for one thread of a kernel. */
#define SYMHEAP_BOTH(RESULT, NAME, ...) SYMHEAP_INLINE RESULT NAME(__VA_ARGS__)
#define SYMHEAP_BOTH_DO(on_host, on_device, on_stream) SYMHEAP_EITHER(on_host, on_device)
#define SYMHEAP_BOTH_CONTEXT SYMHEAP_CTX_DEFAULT
#define SYMHEAP_BOTH_SCOPE symheap::device::Scope::Thread

#define SYMHEAP_HOST(RESULT, NAME, ...) SYMHEAP_HOST_INLINE RESULT NAME(__VA_ARGS__)
#define SYMHEAP_HOST_DO(on_host, on_device, on_stream) on_host
#define SYMHEAP_HOST_CONTEXT SYMHEAP_CTX_DEFAULT

#define SYMHEAP_CTX(RESULT, NAME, ...) SYMHEAP_HOST_INLINE RESULT NAME(symheap_ctx ctx, __VA_ARGS__)
#define SYMHEAP_CTX_DO(on_host, on_device, on_stream) on_host
#define SYMHEAP_CTX_CONTEXT ctx

#define SYMHEAP_STREAM(RESULT, NAME, ...) \
    SYMHEAP_HOST_INLINE RESULT NAME##_on_stream(__VA_ARGS__, symheap_stream stream)
#define SYMHEAP_STREAM_DO(on_host, on_device, on_stream) on_stream

/* Device-only bodies are empty in the host pass, which would instantiate all their templates. */
#define SYMHEAP_THREAD(RESULT, NAME, ...) SYMHEAP_DEVICE_INLINE RESULT NAME(__VA_ARGS__)
#define SYMHEAP_THREAD_DO(on_host, on_device, on_stream) SYMHEAP_EITHER((void)0, on_device)

#define SYMHEAP_WARP(RESULT, NAME, ...) SYMHEAP_DEVICE_INLINE RESULT NAME##_warp(__VA_ARGS__)
#define SYMHEAP_WARP_DO(on_host, on_device, on_stream) SYMHEAP_EITHER((void)0, on_device)
#define SYMHEAP_WARP_SCOPE symheap::device::Scope::Warp

#define SYMHEAP_BLOCK(RESULT, NAME, ...) SYMHEAP_DEVICE_INLINE RESULT NAME##_block(__VA_ARGS__)
#define SYMHEAP_BLOCK_DO(on_host, on_device, on_stream) SYMHEAP_EITHER((void)0, on_device)
#define SYMHEAP_BLOCK_SCOPE symheap::device::Scope::Block

#ifndef __CUDACC_RTC__
SYMHEAP_HOST_INLINE uint64_t symheap_bits(const void *value, size_t width) {
    uint64_t bits = 0;
    __builtin_memcpy(&bits, value, width < sizeof bits ? width : sizeof bits);
    return bits;
}

SYMHEAP_HOST_INLINE symheap_group symheap_group_of(symheap_team team) {
    symheap_group group = {team, 0, 0, 0, NULL};
    return group;
}
#endif

#define SYMHEAP_BITS(value) symheap_bits(&value, sizeof value)

#endif
