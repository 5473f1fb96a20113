/*
 * Launching a kernel whose blocks must all run at once. This is inline because only the program's
 * own CUDA runtime knows its kernels.
 */
#ifndef SYMHEAP_LAUNCH_H
#define SYMHEAP_LAUNCH_H

#include "forms.h"

#include <cuda_runtime.h>

enum { SYMHEAP_LAUNCH_FAILED = 6 };

SYMHEAP_HOST_INLINE int symheap_launch_status(const char *call, cudaError_t error) {
    if (error == cudaSuccess) return 0;
    symheap_report(call, cudaGetErrorString(error));
    return SYMHEAP_LAUNCH_FAILED;
}

SYMHEAP_HOST_INLINE int symheap_resident_blocks(const char *call, const void *kernel, dim3 block,
                                                size_t shared_bytes, int *blocks) {
    int gpu = 0, processors = 0, each = 0;
    int threads = (int)(block.x * block.y * block.z);
    cudaError_t error = cudaGetDevice(&gpu);
    if (error == cudaSuccess)
        error = cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, gpu);
    if (error == cudaSuccess)
        error = cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, threads, shared_bytes);
    *blocks = processors * each;
    return symheap_launch_status(call, error);
}

/* A grid of no blocks asks for the largest that fits. */
SYMHEAP_HOST_INLINE int symheap_launch(const char *call, const void *kernel, dim3 grid, dim3 block,
                                       void **args, size_t shared_bytes, cudaStream_t stream) {
    if (symheap_prepare_launch(call) != 0) return SYMHEAP_LAUNCH_FAILED;
    if (grid.x == 0 || grid.y == 0 || grid.z == 0) {
        int blocks = 0;
        int status = symheap_resident_blocks(call, kernel, block, shared_bytes, &blocks);
        if (status != 0) return status;
        grid.x = (unsigned int)blocks;
        grid.y = grid.z = 1;
    }
    return symheap_launch_status(
        call, cudaLaunchCooperativeKernel(kernel, grid, block, args, shared_bytes, stream));
}

#define SYMHEAP_LAUNCH_API(X) \
    SYMHEAP_HOST_INLINE int X##_collective_launch(const void *kernel, dim3 grid, dim3 block, \
                                                  void **args, size_t shared_bytes, \
                                                  cudaStream_t stream) { \
        return symheap_launch(__func__, kernel, grid, block, args, shared_bytes, stream); \
    } \
    SYMHEAP_HOST_INLINE int X##_collective_launch_query_gridsize( \
        const void *kernel, dim3 block, void **args, size_t shared_bytes, int *gridsize) { \
        (void)args; \
        return symheap_resident_blocks(__func__, kernel, block, shared_bytes, gridsize); \
    }

#endif
