//! The harness of symheap's whole-job tests, which use a staged install as a user would.
//!
//! A test compiles a [`Program`], runs it as a [`Job`] and looks at the [`Output`]. Everything here
//! panics on failure, with what a person needs to see.

mod job;
mod output;
mod program;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

pub use job::{Job, Running, Transport};
pub use output::{Output, Stats};
pub use program::Program;
pub use xtask::tier::Tier;
pub use xtask::{root, target, toolkit};

/// The staged install, built on first use.
pub fn prefix() -> &'static Path {
    static PREFIX: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    let staged = PREFIX.get_or_init(|| match std::env::var_os(xtask::install::STAGED) {
        Some(prefix) => Ok(prefix.into()),
        None => xtask::install::stage().map_err(|error| error.to_string()),
    });
    staged.as_ref().expect("cannot stage an install")
}

/// The staged `symheap` command.
pub fn symheap() -> PathBuf {
    prefix().join("bin/symheap")
}

/// A Rust program that staging builds: `NAME` for a binary, `examples/NAME` for an example.
pub fn built(name: &str) -> PathBuf {
    prefix();
    target().join("debug").join(name)
}

/// Whether `tier` can run here. If not, it says so, or fails in CI. See [`require`].
pub fn available(tier: Tier) -> bool {
    let Some(reason) = tier.missing() else {
        return true;
    };
    assert!(!xtask::in_ci(), "CI is set, and tier {tier:?} {reason}");
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    // Unlike `eprintln!`, this is not hidden when the test passes.
    let _ = writeln!(std::io::stderr(), "skipped {test}: tier {tier:?} {reason}");
    false
}

/// Ends the test as skipped unless every one of these tiers can run: `require!(Nvcc, Guest)`.
#[macro_export]
macro_rules! require {
    ($($tier:ident),+) => {
        if !($($crate::available($crate::Tier::$tier))&&+) {
            return;
        }
    };
}

/// Asserts that a checked-in file, named from the top of the checkout, holds `contents`. Under
/// `cargo xtask generate`, which runs the tests with `generated_` in their names, it writes them.
pub fn assert_generated(file: &str, contents: &str) {
    let path = root().join(file);
    if std::env::var_os("_SYMHEAP_GENERATE").is_some() {
        xtask::files::write(&path, contents.as_bytes(), xtask::files::DATA).unwrap();
    }
    let fresh = std::fs::read(path).is_ok_and(|old| old == contents.as_bytes());
    assert!(fresh, "{file} is stale: run `cargo xtask generate`");
}
