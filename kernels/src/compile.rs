//! Compiles a CUDA file to PTX from a build script.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Error, find_nvcc, include_dir};

/// A CUDA file to compile to PTX, with symheap's headers on its include path.
///
/// PTX suits every newer GPU and the emulator, but needs a driver as new as the toolkit.
#[derive(Clone, Debug)]
#[must_use]
pub struct Build {
    source: PathBuf,
    nvcc: Option<PathBuf>,
    compute_capability: u32,
    arguments: Vec<OsString>,
}

impl Build {
    /// In a build script, a relative path starts at the package's folder.
    pub fn new(source: impl AsRef<Path>) -> Self {
        Self {
            source: source.as_ref().into(),
            nvcc: None,
            compute_capability: 75,
            arguments: Vec::new(),
        }
    }

    /// The oldest GPU to run on: 90 means `compute_90`. The default is 75.
    pub fn compute_capability(mut self, capability: u32) -> Self {
        self.compute_capability = capability;
        self
    }

    /// Uses this nvcc instead of the one that [`find_nvcc`] gives.
    pub fn nvcc(mut self, nvcc: impl AsRef<Path>) -> Self {
        self.nvcc = Some(nvcc.as_ref().into());
        self
    }

    /// Passes one more argument to nvcc.
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.arguments.push(argument.as_ref().into());
        self
    }

    /// Compiles `NAME.cu` to `NAME.ptx` in `OUT_DIR`, and returns that path. Cargo shows nvcc's
    /// warnings, and runs the script again when the file or anything that it includes changes.
    pub fn compile(&self) -> Result<PathBuf, Error> {
        let folder = PathBuf::from(env::var_os("OUT_DIR").ok_or(Error::NoOutDir)?);
        let name = self.source.file_name().unwrap_or_default();
        let ptx = folder.join(name).with_extension("ptx");
        let rule = ptx.with_extension("d");
        println!("cargo::rerun-if-env-changed=NVCC\ncargo::rerun-if-env-changed=CUDA_HOME");
        let warnings = self
            .clone()
            .arg("-MD")
            .arg("-MF")
            .arg(&rule)
            .compile_to(&ptx)?;
        for line in warnings.lines().filter(|line| !line.is_empty()) {
            println!("cargo::warning={line}");
        }
        let text = fs::read_to_string(&rule).map_err(|source| Error::Io { path: rule, source })?;
        for input in prerequisites(&text) {
            println!("cargo::rerun-if-changed={input}");
        }
        Ok(ptx)
    }

    /// Compiles to `ptx`, telling Cargo nothing, and returns nvcc's warnings.
    pub fn compile_to(&self, ptx: impl AsRef<Path>) -> Result<String, Error> {
        let nvcc = self.nvcc.clone().map_or_else(find_nvcc, Ok)?;
        let mut command = Command::new(&nvcc);
        command
            .args([
                "-ptx",
                &format!("-arch=compute_{}", self.compute_capability),
                "-I",
            ])
            .arg(include_dir())
            .args(&self.arguments)
            .arg(&self.source)
            .arg("-o")
            .arg(ptx.as_ref());
        let result = command
            .output()
            .map_err(|source| Error::Io { path: nvcc, source })?;
        let output = String::from_utf8_lossy(&[result.stdout, result.stderr].concat()).into_owned();
        if !result.status.success() {
            let (command, status) = (format!("{command:?}"), result.status);
            return Err(Error::Failed {
                command,
                status,
                output,
            });
        }
        Ok(output)
    }
}

/// The files on the right of nvcc's make rule, which has one to a line.
fn prerequisites(rule: &str) -> impl Iterator<Item = String> {
    let files = rule.split_once(" : ").map_or("", |(_, files)| files);
    let files = files.lines().map(|line| line.trim_end_matches('\\').trim());
    files
        .filter(|file| !file.is_empty())
        .map(|file| file.replace("\\ ", " "))
}

#[cfg(test)]
mod tests {
    #[test]
    fn prerequisites_keep_their_spaces() {
        let rule = "/o/k.ptx : src/k.cu \\\n    /my\\ files/a.h \\\n    /usr/b.h\n";
        let files: Vec<_> = super::prerequisites(rule).collect();
        assert_eq!(files, ["src/k.cu", "/my files/a.h", "/usr/b.h"]);
    }
}
