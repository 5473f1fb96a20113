//! The `symheap` command as a whole.

use symheap_tests::{Job, symheap};

#[test]
fn every_help_has_an_example() {
    let help = Job::symheap(["--help"]).passes().says(&["Example"]).stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names: Vec<_> = listed
        .map_while(|line| line.split_whitespace().next())
        .collect();
    assert!(names.contains(&"nvcc"), "{help}");
    for name in names.into_iter().filter(|name| *name != "help") {
        Job::symheap([name, "--help"]).passes().says(&["Example"]);
    }
}

#[test]
fn the_command_alone_says_how_to_get_the_full_install() {
    let folder = tempfile::tempdir().unwrap();
    // Not `fs::copy`: a child forked by another test could hold the file open for writing.
    Job::command("cp")
        .arg(symheap())
        .arg(folder.path())
        .passes();
    let compile = Job::command(folder.path().join("symheap")).args(["cc", "hello.c"]);
    compile
        .fails()
        .says(&["full install", "cargo xtask install"]);
}
