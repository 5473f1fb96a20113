//! The world and the node.

use std::ffi::c_int;

use symheap::internal::Call;
use symheap::internal::layout::{TEAM_NODE, TEAM_WORLD};

use crate::convert::unknown;
use crate::job::run;

#[unsafe(no_mangle)]
extern "C" fn symheap_team_my_pe(call: Call, team: i32) -> c_int {
    run(call, |runtime| match team {
        TEAM_WORLD => Ok(runtime.my_pe()),
        TEAM_NODE => Ok(runtime
            .node_pes()
            .partition_point(|&pe| pe < runtime.my_pe() as u32) as c_int),
        _ => Err(unknown(runtime, call, team, "a team")),
    })
}

#[unsafe(no_mangle)]
extern "C" fn symheap_ptr(call: Call, team: i32, address: u64, pe: c_int) -> u64 {
    run(call, |runtime| match team {
        TEAM_WORLD => Ok(runtime.ptr(call, address, pe)?.unwrap_or(0)),
        _ => Err(unknown(runtime, call, team, "a team")),
    })
}
