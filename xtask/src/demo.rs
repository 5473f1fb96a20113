//! `cargo xtask demo`: builds the CUDA Jacobi example and runs it on 4 PEs.

use std::process::Command;

use xtask::tier::COMPILERS;
use xtask::{Result, ask, install, root, run, target, toolkit};

use crate::setup;

pub fn demo() -> Result {
    setup::packages(COMPILERS);
    setup::nvcc()?;
    let nvcc = toolkit::nvcc().ok_or("cannot find nvcc")?;
    let symheap = install::stage()?.join("bin/symheap");
    let program = target().join("jacobi");

    let gpus = ask("nvidia-smi", &["--list-gpus"]).filter(|list| list.starts_with("GPU"));
    match &gpus {
        Some(list) => println!("Running on real hardware:\n{list}"),
        None => println!(
            "No GPU found: running on the GPU emulator, which checks results and says nothing \
             about speed."
        ),
    }
    let emulate = gpus.is_none().then_some("--emulate-gpu");
    run(Command::new(&symheap)
        .env("NVCC", nvcc)
        .args(["nvcc", emulate.unwrap_or("-arch=native"), "-O2", "-o"])
        .arg(&program)
        .arg(root().join("examples/jacobi/jacobi.cu")))?;
    run(Command::new(&symheap)
        .args(["run", "-n", "4"])
        .args(emulate)
        .arg(program))
}
