//! Runs the PTX that nvcc writes on the CPU, strictly.
