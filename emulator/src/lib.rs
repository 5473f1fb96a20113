//! Stands in for libcuda and the CUDA runtime, so that GPU programs run with no GPU.
