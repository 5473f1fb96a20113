// Part of the device suite, for headers in which the test has planted bugs. They declare
// `planted_bug`, which switches one on; 0 switches none.
#include "transfers.cuh"

int main(int, char **argv) {
  const int bug = atoi(argv[1]);
  start_job();
  CUDA(cudaMemcpyToSymbol(planted_bug, &bug, sizeof bug));
  current_case = "transfers";
  transfers::run<kBlock>();
  transfers::run<kThread>();
  nvshmem_finalize();
}
