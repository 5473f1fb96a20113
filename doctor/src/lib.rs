//! Reads a machine's files and explains why a GPU or RDMA job will not start there.
