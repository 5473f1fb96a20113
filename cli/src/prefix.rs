//! Finds the rest of the install from the executable's own place, so that an install can be moved.

use std::io;
use std::path::{Path, PathBuf};

/// The folder that holds `bin/symheap`.
pub struct Prefix(PathBuf);

impl Prefix {
    pub fn find() -> io::Result<Self> {
        // The kernel has resolved links, so a link to the command from elsewhere works.
        let executable = std::env::current_exe().map_err(|error| {
            io::Error::other(format!("cannot find this program's own path: {error}"))
        })?;
        let prefix = executable.ancestors().nth(2).unwrap_or(Path::new("/"));
        Ok(Self(prefix.to_owned()))
    }

    /// The folder of the C and CUDA headers.
    pub fn include(&self) -> io::Result<PathBuf> {
        self.folder_with("include", "shmem.h")
    }

    /// The folder of `libsymheap.so`.
    pub fn lib(&self) -> io::Result<PathBuf> {
        self.folder_with("lib", "libsymheap.so")
    }

    /// The folder that serves `-lnvshmem_host` and its kin.
    pub fn nvshmem_lib(&self) -> PathBuf {
        self.0.join("nvshmem/lib")
    }

    /// The folder of the emulator's `libcuda.so.1`.
    pub fn emulator(&self) -> io::Result<PathBuf> {
        self.folder_with("lib/symheap/emulator", "libcuda.so.1")
    }

    fn folder_with(&self, folder: &str, file: &str) -> io::Result<PathBuf> {
        let folder = self.0.join(folder);
        let file = folder.join(file);
        if file.exists() {
            return Ok(folder);
        }
        Err(io::Error::other(format!(
            "this needs the full install, and {} is missing. `cargo install` and `cargo build` give \
             only the command; for the headers, the library and the GPU emulator, unpack the \
             tarball or run `cargo xtask install --prefix P` in a checkout of symheap, and use its \
             bin/symheap",
            file.display()
        )))
    }
}
