#!/bin/sh
# Runs a program under Open MPI's mpirun. The program need not use MPI.
#
#   ./mpirun.sh node1:4,node2:4 ./jacobi
#
# With MPICH the line is: mpiexec -hosts node1:4,node2:4 -n 8 ./jacobi
hosts=$1
shift

# By default mpirun may pin a PE to one core, together with the thread that drives the network.
# Settings reach other hosts only through -x.
export SYMHEAP_TIMEOUT="${SYMHEAP_TIMEOUT:-60}"
exec "${MPIRUN:-mpirun}" --host "$hosts" --bind-to none -x SYMHEAP_TIMEOUT "$@"
