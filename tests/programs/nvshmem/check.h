#pragma once

#define CHECK(condition) \
  do { \
    if (!(condition)) { \
      fprintf(stderr, "%s:%d: check failed: %s\n", __FILE__, __LINE__, #condition); \
      exit(99); \
    } \
  } while (0)
#define CUDA(call) CHECK((call) == cudaSuccess)

template <class T>
T fetch(const T *on_gpu) {
  T value;
  CUDA(cudaMemcpy(&value, on_gpu, sizeof value, cudaMemcpyDeviceToHost));
  return value;
}
