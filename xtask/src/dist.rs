//! `cargo xtask dist`: an install as a tarball with one top folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::install::{self, DOC, DOCUMENTS, Profile};
use crate::{Result, files, run, target};

pub const NAME: &str = concat!("symheap-", env!("CARGO_PKG_VERSION"));

/// Builds for release, and returns the tarball.
pub fn dist() -> Result<PathBuf> {
    install::build_release()?;
    pack(Profile::Release, &target().join("dist"))
}

/// Packs what has been built into a tarball in `folder`.
pub fn pack(profile: Profile, folder: &Path) -> Result<PathBuf> {
    let work = folder.join("partial");
    files::remove_tree(&work)?;
    let top = work.join(NAME);
    install::lay_out(profile, &top)?;
    // With these, the manual's commands work in the top folder as they do in a checkout.
    for name in DOCUMENTS {
        files::link(&format!("{DOC}/{name}"), &top.join(name))?;
    }
    let name = format!("{NAME}.tar.gz");
    let gzip = match profile {
        Profile::Dev => "gzip -n -1",
        Profile::Release => "gzip -n",
    };
    run(Command::new("tar")
        .current_dir(&work)
        .args(["--create", "--file", &name, "--use-compress-program", gzip])
        // Root's tar restores owners and modes, and the packer's mean nothing elsewhere.
        .args([
            "--owner=0",
            "--group=0",
            "--numeric-owner",
            "--mode=go=u,go-w",
        ])
        .args(["--sort=name", NAME]))?;
    let tarball = folder.join(&name);
    files::at(&tarball, fs::rename(work.join(name), &tarball))?;
    files::remove_tree(&work)?;
    Ok(tarball)
}
