//! Runs one launch.

mod block;
mod cache;
mod grid;
mod host;
mod idle;
mod interpret;
mod memory;
mod printf;
mod random;
mod system_calls;
mod thread;
mod warp;
mod weak;

use crate::fault::Problem;
use crate::link::Needs;
use crate::{FaultKind, Launch, Machine, Program};
pub use cache::DeviceCache;
use memory::Memory;

const MAX_BLOCK_THREADS: u64 = 1024;
const MAX_SHARED_BYTES: u64 = 227 << 10;

/// What all threads of a launch have in common.
struct Run<'a> {
    program: &'a Program,
    launch: &'a Launch<'a>,
    machine: &'a dyn Machine,
    needs: &'a Needs,
    memory: Memory<'a>,
}

fn volume(sizes: [u32; 3]) -> u64 {
    sizes
        .into_iter()
        .map(u64::from)
        .fold(1, u64::saturating_mul)
}

/// The coordinates of the `index`th thread of a block, or block of a grid.
fn coordinates(index: u64, sizes: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = sizes.map(u64::from);
    [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u32)
}

pub fn launch(program: &Program, launch: &Launch, machine: &dyn Machine) -> Result<(), Problem> {
    let needs = &program.module().0.needs[launch.kernel];
    check(program, launch, needs).map_err(|why| Problem::new(FaultKind::InvalidLaunch, why))?;
    if program
        .linked()
        .function(needs.entry)
        .is_some_and(|kernel| kernel.needs_clusters)
    {
        let detail = "it needs clusters of blocks, which the emulator does not have";
        return Err(Problem::new(FaultKind::Unsupported, detail));
    }
    for &function in &needs.functions {
        if program.linked().function(function).is_some() {
            program.code(function)?;
        }
    }
    let seats = match launch.cooperative_workspace {
        Some(_) => volume(launch.grid),
        None => volume(launch.grid).min(launch.resident_blocks.max(1).into()),
    } as usize;
    let memory = Memory::new(launch, machine, needs, seats);
    let mut run = Run {
        program,
        launch,
        machine,
        needs,
        memory,
    };
    let outcome = grid::run(&mut run, seats);
    run.memory.finish();
    outcome
}

fn check(program: &Program, launch: &Launch, needs: &Needs) -> Result<(), String> {
    let kernel = &program.module().kernels()[launch.kernel];
    let (grid, block) = (launch.grid, launch.block);
    let limit = kernel
        .max_threads
        .map_or(MAX_BLOCK_THREADS, u64::from)
        .min(MAX_BLOCK_THREADS);
    let shared = u64::from(kernel.static_shared) + u64::from(launch.dynamic_shared);
    let required = program
        .linked()
        .function(needs.entry)
        .and_then(|f| f.required_block);
    let (given, wanted) = (launch.parameters.len(), kernel.parameter_bytes);
    Err(if volume(grid) == 0 || volume(block) == 0 {
        format!("a grid of {grid:?} blocks of {block:?} threads is empty")
    } else if volume(block) > limit {
        format!("a block of {block:?} threads is over its limit of {limit}")
    } else if let Some(required) = required.filter(|&required| required != block) {
        format!("it requires blocks of {required:?} threads, not {block:?}")
    } else if shared > MAX_SHARED_BYTES {
        format!("{shared} bytes of shared memory are over the limit of {MAX_SHARED_BYTES}")
    } else if given < wanted {
        format!("it takes {wanted} bytes of parameters, not {given}")
    } else {
        return Ok(());
    })
}
