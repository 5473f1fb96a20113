//! Kernel modules that cannot load.

use super::{Job, Verdict, list, ok, or_ok, quoted, unknown, verdict};
use crate::machine::{InstalledModule, Modules};
use crate::{Machine, Status};

/// What the kernel logs when it refuses a module.
const REFUSALS: [&str; 8] = [
    "exports duplicate symbol",
    "disagrees about version",
    "unknown symbol",
    "no symbol version",
    "version magic",
    "invalid module format",
    "key was rejected",
    "unsigned module",
];

pub(super) fn check(machine: &Machine, _: &Job<'_>) -> Vec<Verdict> {
    if machine.gpus.is_empty() && machine.adapters.is_empty() && machine.idle_controllers.is_empty()
    {
        return ok("no GPU or RDMA hardware needs a module");
    }
    let mut problems = stubs(machine);
    if problems.is_empty() {
        problems.extend(
            machine
                .modules
                .installed
                .iter()
                .flatten()
                .filter_map(|module| unloadable(machine, module)),
        );
    }
    if problems.is_empty() {
        problems.extend(refusals(machine));
    }
    match &machine.modules.installed {
        Err(unread) if problems.is_empty() => unknown(
            format!("/lib/modules/{}/modules.dep {unread}", machine.kernel),
            if machine.in_container {
                "Run symheap doctor on the host too"
            } else {
                ""
            },
        ),
        _ => or_ok(
            problems,
            format!("loaded: {}", list(machine.modules.loaded.keys())),
        ),
    }
}

/// A module is a stub if it stands in for the GPU driver's symbols and is not that driver.
fn is_stub(modules: &Modules, name: &str) -> bool {
    name == "nv_p2p_dummy"
        || (modules.p2p_owners.iter().any(|owner| owner == name) && !Modules::is_gpu_driver(name))
}

/// Only what depmod or the kernel has seen counts. A stub that another module's own `depends`
/// field names is never looked for.
fn stubs(machine: &Machine) -> Vec<Verdict> {
    let modules = &machine.modules;
    let installed = || modules.installed.iter().flatten();
    let mut names: Vec<&String> = installed()
        .flat_map(|module| module.needs.iter().chain([&module.name]))
        .chain(modules.loaded.keys())
        .chain(&modules.p2p_owners)
        .collect();
    names.retain(|name| is_stub(modules, name));
    names.sort();
    names.dedup();
    let peer_memory = installed()
        .find(|module| Modules::is_peer_memory(&module.name))
        .map_or("nvidia-peermem", |module| &module.name);
    let reload = format!("depmod -a && modprobe {peer_memory}");
    let judge = |name: &String| {
        let users: Vec<&String> = installed()
            .filter(|module| module.needs.contains(name))
            .map(|module| &module.name)
            .collect();
        let victims = if users.is_empty() {
            "peer memory".to_owned()
        } else {
            list(users)
        };
        let unload = if modules.is_loaded(name) {
            format!("modprobe -r {name}; ")
        } else {
            String::new()
        };
        let (what, advice) = match installed().find(|module| module.name == *name) {
            Some(stub) if stub.file_exists => (
                stub.file.clone(),
                format!(
                    "Move the stub out of the module tree, and load peer memory again: {unload}mv {} /root/ && {reload}",
                    stub.file
                ),
            ),
            Some(stub) => (
                format!("{}, gone but still in modules.dep,", stub.file),
                format!("Run: {unload}{reload}"),
            ),
            None => (
                format!("{name} ({}.ko)", name.replace('_', "-")),
                format!(
                    "Move its file, which `modinfo -n {name}` shows, out of the module tree, then run: {unload}{reload}"
                ),
            ),
        };
        let works_now = modules.peer_memory_client().is_some() && !modules.is_loaded(name);
        let evidence = format!(
            "{what} is a build-time stub, {name}, that exports the NVIDIA driver's nvidia_p2p symbols. modprobe takes it for the driver, so loading {victims} {} with \"Invalid module format\"{}",
            if works_now {
                "will fail next time"
            } else {
                "fails"
            },
            quoted(machine.logged(&["duplicate symbol"])),
        );
        verdict(
            if works_now {
                Status::Warn
            } else {
                Status::Fail
            },
            evidence,
            advice,
        )
    };
    names.into_iter().map(judge).collect()
}

/// Whether a job would use `name` if it were loaded.
fn is_missed(machine: &Machine, name: &str) -> bool {
    let modules = &machine.modules;
    let has_hardware = match name {
        _ if Modules::is_peer_memory(name) => {
            machine.has_gpu_and_adapter() && modules.peer_memory_client().is_none()
        }
        _ if name.starts_with("nvidia") || name == "gdrdrv" => !machine.gpus.is_empty(),
        _ => !machine.adapters.is_empty() || !machine.idle_controllers.is_empty(),
    };
    Modules::matters(name) && has_hardware && !modules.is_loaded(name)
}

fn unloadable(machine: &Machine, module: &InstalledModule) -> Option<Verdict> {
    let InstalledModule { name, file, .. } = module;
    if !is_missed(machine, name) {
        return None;
    }
    let rebuild = format!(
        "Build it again for this kernel and driver: dkms autoinstall -k {} && depmod -a && modprobe {name}",
        machine.kernel
    );
    let logged = quoted(refusal_of(machine, name));
    let problem = |evidence: String| {
        Some(verdict(
            Status::Warn,
            format!("{name} cannot load: {evidence}{logged}"),
            rebuild.as_str(),
        ))
    };
    if !module.file_exists {
        return problem(format!("modules.dep lists {file}, which does not exist"));
    }
    let info = module.info.as_ref()?;
    // Modules in weak-updates are meant to come from another, compatible kernel.
    if let Some(built_for) = info
        .built_for
        .as_ref()
        .filter(|&release| *release != machine.kernel && !file.contains("weak-updates"))
    {
        return problem(format!(
            "{file} was built for Linux {built_for}, and this is {}",
            machine.kernel
        ));
    }
    let (version, driver) = info
        .version
        .as_ref()
        .zip(machine.nvidia.as_ref())
        .filter(|(version, driver)| name.starts_with("nvidia") && **version != driver.version)?;
    problem(format!(
        "{file} is version {version}, and the loaded driver is {}",
        driver.version
    ))
}

/// The module that a line of the log is about, if the line is a refusal.
fn refused_module(line: &str) -> Option<String> {
    let lower = line.to_lowercase().replace('-', "_");
    REFUSALS.iter().find(|refusal| lower.contains(*refusal))?;
    let mut words = lower.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words
        .find(|word| Modules::matters(word) || *word == "nv_p2p_dummy")
        .map(str::to_owned)
}

fn refusal_of<'a>(machine: &'a Machine, name: &str) -> Option<&'a str> {
    machine
        .log
        .iter()
        .flatten()
        .rfind(|line| refused_module(line).is_some_and(|module| module == name))
        .map(String::as_str)
}

/// Refusals that still hold: a module that has loaded since is no problem.
fn refusals(machine: &Machine) -> Vec<Verdict> {
    let mut names: Vec<String> = machine
        .log
        .iter()
        .flatten()
        .filter_map(|line| refused_module(line))
        .collect();
    // With the module tree in sight and no stub in it, the stub has been removed since.
    let stub_may_remain = machine.modules.installed.is_err() && is_missed(machine, "nv_peer_mem");
    names.retain(|name| is_missed(machine, name) || (name == "nv_p2p_dummy" && stub_may_remain));
    names.sort();
    names.dedup();
    let judge = |name: String| {
        let line = refusal_of(machine, &name);
        let advice = match line.unwrap_or("").to_lowercase() {
            _ if name == "nv_p2p_dummy" => "On the host, move the stub nv-p2p-dummy.ko out of /lib/modules, then run: depmod -a && modprobe nvidia-peermem".to_owned(),
            line if line.contains("key was rejected") || line.contains("unsigned") => "Secure Boot wants it signed. Enrol the key that signed it: mokutil --import /var/lib/dkms/mok.pub".to_owned(),
            _ => format!("It was built against other kernel or RDMA modules than those loaded. Use one set, and build it again: dkms autoinstall -k {} && depmod -a && modprobe {name}", machine.kernel),
        };
        verdict(
            Status::Warn,
            format!("{name} did not load{}", quoted(line)),
            advice,
        )
    };
    names.into_iter().map(judge).collect()
}
