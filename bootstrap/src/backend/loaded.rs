//! Finds shared libraries that a process has loaded.

use std::path::PathBuf;

/// The files mapped by `process` (a pid, or `self`) whose names start with `prefix`.
pub(super) fn mapped_libraries(process: &str, prefix: &str) -> Vec<PathBuf> {
    let maps = std::fs::read(format!("/proc/{process}/maps")).unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let paths = maps
        .lines()
        .filter_map(|line| Some(&line[line.find('/')?..]));
    let mut paths: Vec<PathBuf> = paths
        .filter(|path| {
            path.rsplit('/')
                .next()
                .is_some_and(|name| name.starts_with(prefix))
        })
        .map(PathBuf::from)
        .collect();
    paths.dedup();
    paths
}

/// Copies out a symbol, which is a function pointer or the address of data.
///
/// # Safety
/// `T` must be the symbol's type, and the library must stay loaded while it is used.
pub(super) unsafe fn symbol<T: Copy>(
    library: &libloading::os::unix::Library,
    name: &str,
) -> Result<T, String> {
    // SAFETY: the caller vouches for the type.
    unsafe { library.get::<T>(name) }
        .map(|symbol| *symbol)
        .map_err(|_| format!("it has no {name}"))
}
