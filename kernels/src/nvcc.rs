//! Finds nvcc, and says what went wrong with it.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;

/// Why a kernel could not be compiled.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// None of the places that [`find_nvcc`] tries has it.
    #[error("cannot find nvcc: set NVCC to it or CUDA_HOME to its toolkit, or put it on PATH")]
    NvccNotFound,
    /// [`crate::Build::compile`] was called outside a build script.
    #[error("OUT_DIR is not set: call compile from build.rs, or use compile_to")]
    NoOutDir,
    /// nvcc could not be started, or what it wrote could not be read.
    #[error("cannot use {}: {source}", path.display())]
    #[non_exhaustive]
    Io {
        /// The program or file.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
    /// nvcc ran, and failed.
    #[error("{command} failed with {status}:\n{output}")]
    #[non_exhaustive]
    Failed {
        /// The command line.
        command: String,
        /// How it ended.
        status: ExitStatus,
        /// What it printed.
        output: String,
    },
}

/// The message, because that is how `main` and `unwrap` show a build script's error.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The nvcc that `NVCC` names, else the one under `CUDA_HOME`, else the one on `PATH`.
pub fn find_nvcc() -> Result<PathBuf, Error> {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty());
    let on_path = |name: &OsStr| {
        env::split_paths(&set("PATH")?)
            .map(|folder| folder.join(name))
            .find(|file| file.is_file())
    };
    // `make NVCC="symheap nvcc"` exports a value that names our own wrapper.
    let ours = |value: &OsString| value.to_string_lossy().contains("symheap nvcc");
    if let Some(nvcc) = set("NVCC").filter(|value| !ours(value)) {
        return Ok(on_path(&nvcc).unwrap_or(nvcc.into()));
    }
    set("CUDA_HOME")
        .map(|home| PathBuf::from(home).join("bin/nvcc"))
        .filter(|nvcc| nvcc.is_file())
        .or_else(|| on_path("nvcc".as_ref()))
        .ok_or(Error::NvccNotFound)
}
