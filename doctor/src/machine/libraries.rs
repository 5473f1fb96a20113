//! libcuda, libibverbs and its providers. They are looked at, never loaded.

use serde::{Deserialize, Serialize};

use crate::tree::{Files, Tree, Unread, field, version_numbers};

const SYSTEM_FOLDERS: [&str; 9] = [
    "usr/lib64",
    "usr/lib",
    "lib64",
    "lib",
    "usr/local/lib64",
    "usr/local/lib",
    "usr/local/nvidia/lib64",
    "run/opengl-driver/lib",
    ".singularity.d/libs",
];
/// Parts of the names of subfolders that may hold them. The rest of `/usr/lib` is vast.
const SUBFOLDERS: [&str; 10] = [
    "-linux-", "ibverbs", "rdma", "nvidia", "current", "tesla", "cuda", "compat", "wsl", "lib",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Library {
    pub path: String,
    /// From the name of the file that it leads to.
    pub version: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Libraries {
    /// Why the search was cut short, if it was.
    pub unread: Option<Unread>,
    /// Each `libcuda.so.1` but the toolkit's stubs, in the loader's order as far as that is known.
    pub cuda: Vec<Library>,
    pub verbs: Option<Library>,
    /// The `NN` of the `lib*-rdmavNN.so` that libibverbs loads.
    pub provider_abi: Option<u32>,
    /// The name and the `NN` of each provider's file.
    pub providers: Vec<(String, u32)>,
    /// The providers that `etc/libibverbs.d` or the environment names.
    pub configured: Vec<String>,
}

pub(super) fn read(tree: &Tree) -> Libraries {
    let environment = tree
        .text("proc/self/environ")
        .unwrap_or_default()
        .replace('\0', "\n");
    let mut libraries = Libraries {
        unread: None,
        cuda: Vec::new(),
        verbs: None,
        provider_abi: None,
        providers: Vec::new(),
        configured: Vec::new(),
    };
    match tree.guard(move |files| Ok(search(files, &environment))) {
        Ok(found) => libraries = found,
        Err(unread) => libraries.unread = Some(unread),
    }
    libraries
}

fn search(files: &Files, environment: &str) -> Libraries {
    let variable = |name: &str| {
        field(environment, &format!("{name}="))
            .unwrap_or("")
            .split([':', ';'])
            .filter(|part| !part.is_empty())
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let lines_in = |folder: &str| {
        files
            .list(folder)
            .into_iter()
            .filter_map(|name| files.text(&format!("{folder}/{name}")).ok())
            .collect::<Vec<_>>()
            .join("\n")
    };
    let mut configured = Vec::new();
    for folder in [
        "etc/libibverbs.d",
        "usr/etc/libibverbs.d",
        "usr/local/etc/libibverbs.d",
    ] {
        configured.extend(
            lines_in(folder)
                .lines()
                .filter_map(|line| line.trim().strip_prefix("driver"))
                .map(|name| name.trim().to_owned()),
        );
    }
    configured.extend(
        ["RDMAV_DRIVERS", "IBV_DRIVERS"]
            .into_iter()
            .flat_map(variable),
    );

    let mut folders = variable("LD_LIBRARY_PATH");
    folders.extend(
        lines_in("etc/ld.so.conf.d")
            .lines()
            .map(str::trim)
            .filter(|line| line.starts_with('/'))
            .map(str::to_owned),
    );
    folders.extend(SYSTEM_FOLDERS.map(str::to_owned));
    // A provider may be configured by path, as `/opt/rdma/libmlx5`.
    for name in &mut configured {
        if let Some((folder, file)) = name.rsplit_once('/') {
            folders.push(folder.to_owned());
            *name = file.strip_prefix("lib").unwrap_or(file).to_owned();
        }
    }
    let (mut paths, mut seen) = (Vec::new(), Vec::new());
    folders
        .iter()
        .for_each(|folder| walk(files, folder.trim_matches('/'), 3, &mut seen, &mut paths));

    let named = |name: &str| {
        paths
            .iter()
            .filter(|path| file_name(path) == name)
            .map(|path| library(files, path, &paths))
            .collect::<Vec<_>>()
    };
    let verbs = named("libibverbs.so.1").into_iter().next();
    let provider = |path: &String| {
        let (name, abi) = file_name(path)
            .strip_prefix("lib")?
            .strip_suffix(".so")?
            .rsplit_once("-rdmav")?;
        Some((name.to_owned(), abi.parse().ok()?))
    };
    Libraries {
        unread: None,
        cuda: named("libcuda.so.1"),
        provider_abi: verbs.as_ref().and_then(|verbs| provider_abi(files, verbs)),
        verbs,
        providers: paths.iter().filter_map(provider).collect(),
        configured,
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Collects the libraries of interest, leaving out links that lead nowhere.
fn walk(
    files: &Files,
    folder: &str,
    depth: u32,
    seen: &mut Vec<std::path::PathBuf>,
    paths: &mut Vec<String>,
) {
    match files.resolve(folder) {
        Ok(real) if !seen.contains(&real) && !real.ends_with("stubs") => seen.push(real),
        _ => return,
    }
    for name in files.list(folder) {
        let path = format!("/{}/{name}", folder.trim_start_matches('/'));
        if name.starts_with("libcuda.so")
            || name.starts_with("libibverbs.so")
            || name.contains("-rdmav")
        {
            paths.extend(
                files
                    .metadata(&path)
                    .is_ok_and(|file| !file.is_dir())
                    .then_some(path),
            );
        } else if depth > 0
            && !name.contains(".so")
            && !name.ends_with(".a")
            && SUBFOLDERS.iter().any(|part| name.contains(part))
        {
            walk(files, &path, depth - 1, seen, paths);
        }
    }
}

fn library(files: &Files, path: &str, all: &[String]) -> Library {
    let version = |path: &str| {
        Some(file_name(path).split_once(".so.")?.1.to_owned())
            .filter(|version| version.contains('.'))
    };
    let by_link = files
        .resolve(path)
        .ok()
        .and_then(|real| version(&real.to_string_lossy()));
    // Some container runtimes copy the file where the host has a link.
    let beside = || {
        all.iter()
            .filter(|other| other.starts_with(path.trim_end_matches('1')))
            .find_map(|other| version(other))
    };
    Library {
        path: path.to_owned(),
        version: by_link.or_else(beside),
    }
}

/// The library holds its providers' suffix as text. Failing that, its release tells.
fn provider_abi(files: &Files, verbs: &Library) -> Option<u32> {
    let image = files.bytes(&verbs.path, 16 << 20).ok()?;
    let stated = String::from_utf8_lossy(&image)
        .split("-rdmav")
        .skip(1)
        .find_map(|rest| rest.split_once(".so")?.0.parse().ok());
    stated.or_else(|| match version_numbers(verbs.version.as_ref()?).get(2)? {
        34..=56 => Some(34),
        25..=33 => Some(25),
        _ => None,
    })
}
