// With -rdc a kernel needs as many registers as any function that it calls, and 1,024 threads leave
// it 64. The kernels make different calls, so that the one's bounds do not hold for the other.
#include <nvshmem.h>

__global__ void __launch_bounds__(1024, 2) bounded(float *data, uint64_t *signal, size_t count, int pe) {
  nvshmemx_float_put_signal_nbi_block(data, data + count, count, signal, 1, NVSHMEM_SIGNAL_ADD, pe);
  nvshmemx_float_get_warp(data, data + count, count, pe);
}

__global__ void unbounded(float *data, size_t count, int pe) {
  nvshmemx_float_put_nbi_block(data, data + count, count, pe);
  nvshmemx_float_sum_reduce_block(NVSHMEM_TEAM_WORLD, data, data, count);
}
