cmake_minimum_required(VERSION 3.18)
project(ring C)

find_package(symheap 0.1 REQUIRED)
add_executable(with_symheap ring.c)
target_link_libraries(with_symheap symheap::symheap)

find_package(NVSHMEM 3.0 REQUIRED HINTS "$ENV{NVSHMEM_HOME}/lib/cmake/nvshmem")
add_executable(with_nvshmem ring.c)
target_link_libraries(with_nvshmem nvshmem::nvshmem_host nvshmem::nvshmem_device
  nvshmem::nvshmem nvshmem::nvshmem_bootstrap_uid)
