// The least NVSHMEM program that needs both the device and the host library.
#include <nvshmem.h>
#include <nvshmemx.h>

__global__ void shift(int *cell)
{
    nvshmem_int_p(cell, nvshmem_my_pe(), (nvshmem_my_pe() + 1) % nvshmem_n_pes());
}

int main()
{
    nvshmem_init();
    int me = nvshmem_my_pe(), n = nvshmem_n_pes(), got = -1;
    cudaSetDevice(0);
    int *cell = static_cast<int *>(nvshmem_malloc(sizeof *cell));
    shift<<<1, 1>>>(cell);
    cudaDeviceSynchronize();
    nvshmem_barrier_all();
    cudaMemcpy(&got, cell, sizeof got, cudaMemcpyDeviceToHost);
    nvshmem_finalize();
    return got != (me + n - 1) % n;
}
