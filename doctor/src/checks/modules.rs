//! Kernel modules that cannot load.

use std::collections::{BTreeMap, BTreeSet};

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
    if machine.gpus.is_empty() && !has_rdma_hardware(machine) {
        return ok("no GPU or RDMA hardware needs a module");
    }
    let mut problems = stubs(machine);
    let has_stub = !problems.is_empty();
    let installed = machine.modules.installed.iter().flatten();
    let in_files = installed.filter_map(|it| Some((it.name.clone(), unloadable(machine, it)?)));
    // A module's file says more than the log does, so it comes last and wins.
    let by_module: BTreeMap<String, Verdict> = refusals(machine).chain(in_files).collect();
    // With a stub in the way, peer memory fails in many ways, and has one cure.
    let others =
        (by_module.into_iter()).filter(|(name, _)| !(has_stub && Modules::is_peer_memory(name)));
    problems.extend(others.map(|(_, verdict)| verdict));
    match &machine.modules.installed {
        Err(unread) if problems.is_empty() => unknown(
            format!("modules.dep in /lib/modules/{} {unread}", machine.kernel),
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

/// A ConnectX on Ethernet shows only by its network driver, if its RDMA driver did not load.
fn has_rdma_hardware(machine: &Machine) -> bool {
    !machine.adapters.is_empty()
        || !machine.idle_controllers.is_empty()
        || machine.modules.is_loaded("mlx5_core")
}

/// Of "A: exports duplicate symbol nvidia_p2p_... (owned by B)", the one that is not the driver.
fn logged_stub(line: &str) -> Option<String> {
    let (refused, rest) = line.split_once(": exports duplicate symbol nvidia_p2p_")?;
    let owner = rest.rsplit_once("owned by ").map(|(_, owner)| owner);
    [refused.rsplit(' ').next(), owner]
        .into_iter()
        .flatten()
        .map(|name| name.trim_end_matches(')').replace('-', "_"))
        .find(|name| !Modules::is_gpu_driver(name))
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
    let mut names: BTreeSet<String> = installed()
        .flat_map(|module| module.needs.iter().chain([&module.name]))
        .chain(modules.loaded.keys())
        .chain(&modules.p2p_owners)
        .filter(|name| is_stub(modules, name))
        .cloned()
        .collect();
    // With the module tree in sight and nothing in it that needs the stub, it has been removed.
    let may_remain = |name: &String| {
        modules.installed.is_err() || installed().any(|module| module.needs.contains(name))
    };
    if modules.peer_memory_client().is_none() {
        let logged = machine
            .log
            .iter()
            .flatten()
            .filter_map(|it| logged_stub(it));
        names.extend(logged.filter(may_remain));
    }
    let peer_memory = installed()
        .find(|module| Modules::is_peer_memory(&module.name))
        .map(|module| module.name.as_str())
        .or(refusal_of(machine, "nv_peer_mem").map(|_| "nv_peer_mem"))
        .unwrap_or("nvidia-peermem");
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
            Some(stub) if stub.file_exists || stub.renamed_to.is_some() => {
                let file = stub.renamed_to.as_ref().unwrap_or(&stub.file);
                let advice = format!(
                    "Move the stub out of the module tree, and load peer memory again:\n\
                     {unload}mv {file} /root/ && {reload}"
                );
                (file.clone(), advice)
            }
            Some(stub) => (
                format!("{}, gone but still in modules.dep,", stub.file),
                format!("Run: {unload}{reload}"),
            ),
            None => (
                format!("{}.ko", name.replace('_', "-")),
                format!(
                    "On the host, move the stub out of the module tree, and load peer memory again:\n\
                     {unload}mv $(modinfo -n {name}) /root/ && {reload}"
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
    names.iter().map(judge).collect()
}

/// Whether a job would use `name` if it were loaded.
fn is_missed(machine: &Machine, name: &str) -> bool {
    let modules = &machine.modules;
    let has_hardware = match name {
        _ if Modules::is_peer_memory(name) => {
            machine.has_gpu_and_adapter() && modules.peer_memory_client().is_none()
        }
        _ if name.starts_with("nvidia") || name == "gdrdrv" => !machine.gpus.is_empty(),
        "mlx4_ib" => modules.is_loaded("mlx4_core"),
        _ => has_rdma_hardware(machine),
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
    if let Some(other) = &module.renamed_to {
        let evidence =
            format!("{name} cannot load: modules.dep lists {file}, which is now {other}");
        let advice = format!("Run: depmod -a && modprobe {name}");
        return Some(verdict(Status::Warn, evidence, advice));
    }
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
        .zip(machine.nvidia.as_ref().ok())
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
    let first = words.next().filter(|word| Modules::matters(word));
    // Where the kernel names no module in front, one further on is the subject.
    let mut further = || words.find(|word| Modules::matters(word));
    let has_subject = lower.split(' ').next().is_some_and(|it| it.ends_with(':'));
    let is_tool = lower.starts_with("modprobe") || lower.starts_with("insmod");
    let name = match first {
        None if !has_subject || is_tool => further(),
        first => first,
    };
    name.map(str::to_owned)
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
fn refusals(machine: &Machine) -> impl Iterator<Item = (String, Verdict)> {
    let judge = |line: &String| {
        let name = refused_module(line).filter(|name| is_missed(machine, name))?;
        let lower = line.to_lowercase();
        let advice = if lower.contains("key was rejected") || lower.contains("unsigned") {
            "Secure Boot wants it signed. Enrol the key that signed it: \
             mokutil --import /var/lib/dkms/mok.pub"
                .to_owned()
        } else if Modules::is_peer_memory(&name)
            && machine.modules.has_peer_memory_api == Some(false)
        {
            format!(
                "The loaded RDMA modules have no peer-memory interface. With NVIDIA's open kernel \
                 module, symheap uses dma-buf instead; otherwise install DOCA or MLNX_OFED, \
                 reinstall the GPU driver, and run: modprobe {name}"
            )
        } else {
            format!(
                "It was built against other modules than those loaded. Use one set, the kernel's \
                 or the vendor's, and build it again:\n\
                 dkms autoinstall -k {} && depmod -a && modprobe {name}",
                machine.kernel
            )
        };
        let evidence = format!("{name} did not load{}", quoted(Some(line)));
        Some((name, verdict(Status::Warn, evidence, advice)))
    };
    machine.log.iter().flatten().filter_map(judge)
}
