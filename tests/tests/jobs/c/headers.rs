//! The headers compile cleanly, and agree with the library.

use std::collections::BTreeSet;
use std::path::Path;

use symheap_tests::{Job, Program, prefix};

fn check_syntax(compiler: &'static str, standard: &str, statement: &str) -> Job {
    Program::new(compiler, "c/every_header.c")
        .args(["-fsyntax-only", "-Wall", "-Wextra", "-pedantic", "-Werror"])
        .args(["-Wshadow", "-Wconversion", "-Wundef", "-Wcast-qual"])
        .args([format!("-std={standard}"), format!("-DALSO={statement}")])
        .job(Path::new("/dev/null"))
}

#[test]
fn every_language_compiles_them_without_a_warning_or_a_toolkit() {
    for standard in ["c99", "c11"] {
        check_syntax("cc", standard, "").passes();
    }
    for standard in ["c++11", "c++20"] {
        check_syntax("c++", standard, "").passes();
    }
}

#[test]
fn what_is_absent_fails_to_compile() {
    for (statement, complaint) in [
        ("nvshmemx_qp_quiet(0, NULL, 0)", "nvshmemx_qp_quiet"),
        ("shmem_p(&attr, attr, 0)", "_Generic"),
        (
            "shmem_atomic_add(contexts[0], (float *)0, 1, 0)",
            "_Generic",
        ),
    ] {
        let output = check_syntax("cc", "c11", statement).fails();
        output.says(&[complaint]);
    }
}

#[test]
fn a_configure_script_finds_the_library_by_linking() {
    let job = Job::new(2, Program::c("c/no_header.c").build());
    job.passes().says(&["PE 0 of 2", "PE 1 of 2"]);
}

/// The list is the prototypes of `abi.h`, the two that the device headers call, and the names
/// that configure scripts look for.
#[test]
fn the_library_exports_what_the_headers_declare_and_nothing_else() {
    let declared = std::fs::read_to_string(prefix().join("include/symheap/abi.h")).unwrap();
    let declared: BTreeSet<&str> = declared
        .split_inclusive('(')
        .filter_map(|text| text.strip_suffix('(')?.rsplit([' ', '*']).next())
        .filter(|name| name.starts_with("symheap_"))
        .chain(["symheap_register_binder", "symheap_unregister_binder"])
        .chain(["shmem_init", "shmem_finalize", "shmem_barrier_all"])
        .chain(["shmem_my_pe", "shmem_n_pes"])
        .collect();

    let library = prefix().join("lib/libsymheap.so");
    let nm = Job::command("nm").args(["--dynamic", "--defined-only", "--format=just-symbols"]);
    let exported = nm.arg(&library).passes().stdout;
    assert_eq!(BTreeSet::from_iter(exported.lines()), declared);

    let readelf = Job::command("readelf").arg("--dynamic").arg(library);
    readelf.passes().says(&["[libsymheap.so.1]"]);
}
