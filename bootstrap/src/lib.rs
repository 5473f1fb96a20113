//! Finds the PEs of a symheap job, exchanges their records and watches that they stay alive.
