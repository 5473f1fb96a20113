#include <shmemx.h>

// One block. Sends `mine` to the next PE, then adds what the previous PE sent to `mine`.
extern "C" __global__ void add_previous(float *mine, float *inbox, uint64_t *arrived, size_t len) {
  const int next = (shmem_my_pe() + 1) % shmem_n_pes();
  shmemx_float_put_signal_block(inbox, mine, len, arrived, 1, SHMEM_SIGNAL_SET, next);

  if (threadIdx.x == 0) shmem_signal_wait_until(arrived, SHMEM_CMP_EQ, 1);
  __syncthreads();
  for (size_t i = threadIdx.x; i < len; i += blockDim.x) mine[i] += inbox[i];
}
