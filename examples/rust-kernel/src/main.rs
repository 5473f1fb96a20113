//! A kernel, which build.rs compiles, passes an array round a ring of GPUs.
//!
//!     cargo build -p rust-kernel --features nvcc
//!     symheap run -n 4 target/debug/rust-kernel
//!
//! With no GPU, give `symheap run` the option --emulate-gpu.

use symheap::cudarc::driver::{LaunchConfig, PushKernelArg};

const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/ring.ptx"));
const LEN: usize = 1000;

fn value(pe: usize, index: usize) -> f32 {
    (pe * LEN + index) as f32
}

fn main() -> symheap::Result<()> {
    let world = symheap::init()?;
    let (me, n_pes) = (world.my_pe(), world.n_pes());
    let gpu = world.gpu()?;
    let kernel = gpu.load_module(PTX)?.load_function("add_previous")?;

    let (mine, inbox) = (gpu.alloc::<f32>(LEN)?, gpu.alloc::<f32>(LEN)?);
    let arrived = gpu.alloc::<u64>(1)?;
    mine.write(&Vec::from_iter((0..LEN).map(|index| value(me, index))))?;

    let stream = gpu.context().new_stream()?;
    let mut launch = stream.launch_builder(&kernel);
    launch.arg(&mine).arg(&inbox).arg(&arrived).arg(&LEN);
    let one_block = LaunchConfig {
        grid_dim: (1, 1, 1),
        block_dim: (128, 1, 1),
        shared_mem_bytes: 0,
    };
    // SAFETY: these are the kernel's parameters, and both arrays hold `LEN` floats.
    unsafe { launch.launch(one_block) }?;
    stream.synchronize()?;

    let previous = (me + n_pes - 1) % n_pes;
    for (index, sum) in mine.to_vec()?.into_iter().enumerate() {
        assert_eq!(sum, value(me, index) + value(previous, index));
    }
    println!("PE {me}: all {LEN} sums are right");
    world.finalize()
}
