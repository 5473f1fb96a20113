//! File operations that name their path when they fail, and never show a half-written file.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::Result;

pub const DATA: u32 = 0o644;
pub const PROGRAM: u32 = 0o755;

/// Adds the path to an error.
pub fn at<T>(path: &Path, result: io::Result<T>) -> Result<T> {
    result.map_err(|error| format!("{}: {error}", path.display()).into())
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    at(path, fs::read(path))
}

/// Leaves an equal file untouched, and a running program with the file that it started from.
pub fn write(path: &Path, contents: &[u8], mode: u32) -> Result {
    if fs::read(path).is_ok_and(|old| old == contents) {
        return Ok(());
    }
    replace(path, |new| {
        fs::write(new, contents)?;
        fs::set_permissions(new, fs::Permissions::from_mode(mode))
    })
}

pub fn copy(from: &Path, to: &Path, mode: u32) -> Result {
    write(to, &read(from)?, mode)
}

/// Copies every file under `from` to the same place under `to`.
pub fn copy_tree(from: &Path, to: &Path) -> Result {
    for name in list(from)? {
        let source = from.join(&name);
        let executable = at(&source, source.metadata())?.permissions().mode() & 0o100 != 0;
        copy(
            &source,
            &to.join(name),
            if executable { PROGRAM } else { DATA },
        )?;
    }
    Ok(())
}

/// Copies a folder, or a file that is no program.
pub fn copy_any(from: &Path, to: &Path) -> Result {
    if from.is_dir() {
        copy_tree(from, to)
    } else {
        copy(from, to, DATA)
    }
}

/// Makes `path` a symbolic link to `original`.
pub fn link(original: &str, path: &Path) -> Result {
    if path.read_link().is_ok_and(|old| old == Path::new(original)) {
        return Ok(());
    }
    replace(path, |new| symlink(original, new))
}

fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> Result {
    make_parent(path)?;
    let mut new = path.as_os_str().to_owned();
    new.push(format!(".new{}", std::process::id()));
    let new = Path::new(&new);
    let result = make(new).and_then(|()| fs::rename(new, path));
    if result.is_err() {
        let _ = fs::remove_file(new);
    }
    at(path, result)
}

fn make_parent(path: &Path) -> Result {
    let parent = path.parent().unwrap_or(path);
    at(parent, fs::create_dir_all(parent))
}

/// Removes a folder with all that it holds, if it is there.
pub fn remove_tree(folder: &Path) -> Result {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => at(folder, result),
    }
}

/// The files under `folder`, relative to it and sorted; none if there is no such folder.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut names = Vec::new();
    if folder.exists() {
        for entry in at(folder, fs::read_dir(folder))? {
            let name = PathBuf::from(at(folder, entry)?.file_name());
            let path = folder.join(&name);
            if path.is_dir() {
                names.extend(list(&path)?.iter().map(|inner| name.join(inner)));
            } else {
                names.push(name);
            }
        }
    }
    names.sort();
    Ok(names)
}

/// Keeps other threads and processes that lock `path` waiting until the result is dropped.
pub fn lock(path: &Path) -> Result<File> {
    make_parent(path)?;
    let file = at(path, File::create(path))?;
    at(path, file.lock())?;
    Ok(file)
}
