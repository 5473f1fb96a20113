// Takes one of each kind of argument that the Rust interface gives to a launch.
#include <shmemx.h>

extern "C" __global__ void report(int *sizes, uint64_t *counter, shmem_team_t row,
                                  shmem_team_t world, int pe) {
  sizes[0] = shmem_team_n_pes(row);
  sizes[1] = shmem_team_n_pes(world);
  shmem_uint64_atomic_add(counter, 1, pe);
}

extern "C" __global__ void wait_for_ever(uint64_t *flag) {
  shmem_signal_wait_until(flag, SHMEM_CMP_EQ, 1);
}
