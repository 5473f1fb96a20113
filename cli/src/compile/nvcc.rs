//! Finds nvcc, and copes with the shell that it runs its own steps through.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;

/// nvcc, and its toolkit's `lib` if it has one: nvcc from NVIDIA's wheels does not search there.
pub fn command() -> Result<(Command, Option<PathBuf>), symheap_kernels::Error> {
    let nvcc = symheap_kernels::find_nvcc()?;
    let real = nvcc.canonicalize().unwrap_or(nvcc.clone());
    let lib = real.ancestors().nth(2).map(|toolkit| toolkit.join("lib"));
    let lib = lib.filter(|lib| lib.join("libcudart_static.a").exists());
    Ok((Command::new(nvcc), lib))
}

/// Protects the value of `-Xlinker`, which nvcc splits at commas and pastes into a shell command.
pub fn quote(value: &OsStr) -> OsString {
    let mut quoted = OsString::from("\"");
    quoted.push(value);
    quoted.push("\"");
    quoted
}
