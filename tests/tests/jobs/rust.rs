//! The Rust examples.

use symheap_tests::{Job, Transport, built, require, toolkit};

#[test]
fn the_ring_example_runs_alone_and_on_every_transport() {
    let program = built("rust-ring");
    Job::command(&program)
        .passes()
        .says(&["PE 0 got: hello from PE 0"]);
    for transport in Transport::ALL {
        let output = Job::new(4, &program).transport(transport).passes();
        output.says(&["PE 0 got: hello from PE 3", "PE 3 got: hello from PE 2"]);
    }
}

#[test]
fn the_kernel_example_builds_with_nvcc_and_runs() {
    require!(Nvcc);
    let program = built("rust-kernel");
    // With the options that staging has, so that nothing else is built again.
    let mut build = xtask::cargo("build");
    build.args([
        "--quiet",
        "--workspace",
        "--lib",
        "--bins",
        "--examples",
        "--features=rust-kernel/nvcc",
    ]);
    xtask::run(build.env("NVCC", toolkit::nvcc().unwrap())).unwrap();
    for transport in Transport::ALL {
        let output = Job::new(4, &program)
            .emulate_gpu()
            .transport(transport)
            .passes();
        output.says(&["PE 0: all 1000 sums are right", "PE 3: all 1000"]);
    }
    // Where there is no GPU, or no driver either, that is an error and not a panic.
    let output = Job::new(2, &program)
        .env("CUDA_VISIBLE_DEVICES", "")
        .fails();
    let output = output.says(&["World::gpu"]);
    assert!(!output.stderr.contains("panicked"), "{output}");
}
