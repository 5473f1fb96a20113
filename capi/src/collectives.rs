//! Host collectives.

use symheap::internal::Call;

use crate::job::run;

#[unsafe(no_mangle)]
extern "C" fn symheap_barrier_all(call: Call) {
    run(call, |runtime| runtime.barrier_all(call));
}
