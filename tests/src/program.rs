//! Compiles test programs through the staged command, and keeps the results, as nvcc is slow.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use xtask::files;

use crate::{Job, prefix, root, target, toolkit};

/// A program to compile. Sources are named from `tests/programs`, or by an absolute path.
#[derive(Clone)]
pub struct Program {
    compiler: &'static str,
    sources: Vec<PathBuf>,
    arguments: Vec<OsString>,
}

const WARNINGS: [&str; 3] = ["-Wall", "-Wextra", "-Werror"];

impl Program {
    /// C, with warnings denied.
    pub fn c(source: impl AsRef<Path>) -> Self {
        Self::new("cc", source).arg("-O1").args(WARNINGS)
    }

    /// C++, with warnings denied.
    pub fn cxx(source: impl AsRef<Path>) -> Self {
        Self::new("c++", source).arg("-O1").args(WARNINGS)
    }

    /// CUDA, for the emulator. The test must `require!(Nvcc)`.
    pub fn cuda(source: impl AsRef<Path>) -> Self {
        Self::new("nvcc", source).arg("--emulate-gpu")
    }

    /// `symheap COMPILER SOURCE`, with no other flag.
    pub fn new(compiler: &'static str, source: impl AsRef<Path>) -> Self {
        let (sources, arguments) = Default::default();
        Self {
            compiler,
            sources,
            arguments,
        }
        .source(source)
    }

    pub fn source(mut self, source: impl AsRef<Path>) -> Self {
        self.sources
            .push(root().join("tests/programs").join(source));
        self
    }

    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.arguments.extend(
            arguments
                .into_iter()
                .map(|argument| argument.as_ref().to_owned()),
        );
        self
    }

    /// The compiler's run, for a test of what it prints or of its failure. Nothing is kept.
    pub fn job(&self, output: &Path) -> Job {
        Job::symheap([self.compiler])
            .args(&self.sources)
            .args(&self.arguments)
            .arg("-o")
            .arg(output)
            .timeout(600)
    }

    /// The compiled file, which is under the checkout, so the guest sees it too.
    pub fn build(&self) -> PathBuf {
        let folder = target().join(format!("programs/{:016x}", self.fingerprint()));
        let program = folder.join(self.sources[0].file_stem().unwrap());
        let _lock = files::lock(&folder.join(".lock")).unwrap();
        if !program.exists() {
            let partial = folder.join(".partial");
            self.job(&partial).passes();
            std::fs::rename(partial, &program).unwrap();
        }
        program
    }

    /// Covers all that decides the result. The libraries do not: they are loaded at run time.
    fn fingerprint(&self) -> u64 {
        let mut inputs = BTreeSet::new();
        for source in &self.sources {
            add_with_includes(source.clone(), &mut inputs);
        }
        for folder in [prefix().join("include"), root().join("cli/src/compile")] {
            inputs.extend(
                files::list(&folder)
                    .unwrap()
                    .iter()
                    .map(|name| folder.join(name)),
            );
        }
        let mut hasher = DefaultHasher::new();
        (
            self.compiler,
            &self.sources,
            &self.arguments,
            toolkit::nvcc(),
        )
            .hash(&mut hasher);
        for input in inputs {
            (files::read(&input).unwrap(), input).hash(&mut hasher);
        }
        hasher.finish()
    }
}

/// Follows `#include "name"` where the name is relative to the including file.
fn add_with_includes(file: PathBuf, found: &mut BTreeSet<PathBuf>) {
    let file = files::at(&file, file.canonicalize()).unwrap();
    let text = files::read(&file).unwrap();
    if !found.insert(file.clone()) {
        return;
    }
    for line in String::from_utf8_lossy(&text).lines() {
        if line.trim_start().starts_with("#include")
            && let Some(name) = line.split('"').nth(1)
            && file.with_file_name(name).is_file()
        {
            add_with_includes(file.with_file_name(name), found);
        }
    }
}
