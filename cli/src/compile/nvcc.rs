//! Finds nvcc, and copes with the shell that it runs its own steps through.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;

/// nvcc, and its toolkit's `lib` if it has one: nvcc from NVIDIA's wheels does not search there.
pub fn command() -> Result<(Command, Option<PathBuf>), String> {
    let nvcc = find()?;
    let real = nvcc.canonicalize().unwrap_or(nvcc.clone());
    let lib = real.ancestors().nth(2).map(|toolkit| toolkit.join("lib"));
    let lib = lib.filter(|lib| lib.join("libcudart_static.a").exists());
    Ok((Command::new(nvcc), lib))
}

fn find() -> Result<PathBuf, String> {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty());
    let on_path = |name: &OsStr| {
        env::split_paths(&set("PATH")?)
            .map(|folder| folder.join(name))
            .find(|file| file.is_file())
    };
    // `make NVCC="symheap nvcc"` exports a value that names this very command.
    let ours = |value: &OsString| value.to_string_lossy().contains("symheap nvcc");
    if let Some(nvcc) = set("NVCC").filter(|value| !ours(value)) {
        return Ok(on_path(&nvcc).unwrap_or(nvcc.into()));
    }
    set("CUDA_HOME")
        .map(|home| PathBuf::from(home).join("bin/nvcc"))
        .filter(|nvcc| nvcc.is_file())
        .or_else(|| on_path("nvcc".as_ref()))
        .ok_or_else(|| {
            "cannot find nvcc: set NVCC to it or CUDA_HOME to its toolkit, or put it on PATH".into()
        })
}

/// Protects the value of `-Xlinker`, which nvcc splits at commas and pastes into a shell command.
pub fn quote(value: &OsStr) -> OsString {
    let mut quoted = OsString::from("\"");
    quoted.push(value);
    quoted.push("\"");
    quoted
}
