// The second file of runtime.cu's program.
__device__ int bias = 1000;

__device__ int scaled(int value) { return 10 * value; }
