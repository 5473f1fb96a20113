// Every thread puts words to the next PE faster than a NIC takes them, so the ring backs up.
#include <nvshmem.h>

#include <cstdio>
#include <vector>

constexpr int kThreads = 256, kWords = 32 * kThreads;

__host__ __device__ long word(int pe, int index) { return 1000000L * (pe + 1) + index; }

// A stride keeps the words apart, so that no two puts could be merged into one.
__global__ void burst(long *words) {
  const int me = nvshmem_my_pe(), next = (me + 1) % nvshmem_n_pes();
  for (int i = threadIdx.x; i < kWords; i += kThreads) nvshmem_long_p(&words[2 * i], word(me, i), next);
}

int main() {
  nvshmem_init();
  const int me = nvshmem_my_pe(), pes = nvshmem_n_pes();
  cudaSetDevice(0);
  auto *words = static_cast<long *>(nvshmem_calloc(2 * kWords, sizeof(long)));
  burst<<<1, kThreads>>>(words);
  if (cudaDeviceSynchronize() != cudaSuccess) return 1;
  nvshmem_barrier_all();

  std::vector<long> found(2 * kWords);
  cudaMemcpy(found.data(), words, found.size() * sizeof(long), cudaMemcpyDeviceToHost);
  int wrong = 0;
  for (int i = 0; i < kWords; i++) {
    wrong += found[2 * i] != word((me + pes - 1) % pes, i) || found[2 * i + 1] != 0;
  }
  printf("PE %d: %d of %d words are wrong\n", me, wrong, kWords);
  nvshmem_free(words);
  nvshmem_finalize();
  return wrong != 0;
}
