//! What the job's own process is allowed to do.

use super::{Job, NO_ADAPTER, Verdict, list, ok, or_ok, size, unknown, verdict};
use crate::tree::version_numbers;
use crate::{Machine, Status};

pub(super) fn device_nodes(machine: &Machine, _: &Job<'_>) -> Vec<Verdict> {
    let unserved: Vec<&String> = machine
        .adapters
        .iter()
        .filter(|adapter| adapter.verbs_node.is_none())
        .map(|adapter| &adapter.name)
        .collect();
    let mut problems = Vec::new();
    if !unserved.is_empty() {
        problems.push(verdict(
            Status::Fail,
            format!(
                "/sys/class/infiniband_verbs has no uverbs device for {}",
                list(unserved)
            ),
            "On the host, run: modprobe ib_uverbs",
        ));
    }
    let verbs = machine.adapters.iter().filter_map(|adapter| {
        Some((
            format!("/dev/infiniband/{}", adapter.verbs_node.as_ref()?),
            adapter.name.clone(),
        ))
    });
    let remedy = if machine.in_container {
        "Pass the devices in: docker run --device /dev/infiniband"
    } else {
        "Have udev make them: udevadm trigger --action=add --subsystem-match=infiniband_verbs"
    };
    problems.extend(judge_nodes(machine, verbs.collect(), remedy));

    if machine.nvidia.is_some() && !machine.gpus.is_empty() {
        let remedy = if machine.in_container {
            "Pass the GPUs in: docker run --gpus all, or apptainer --nv"
        } else {
            "Have them made: nvidia-modprobe -u -c 0 && nvidia-smi"
        };
        let gpus = machine.gpus.iter().filter_map(|gpu| {
            Some((
                format!("/dev/nvidia{}", gpu.minor?),
                format!("GPU {}", gpu.pci.address),
            ))
        });
        problems.extend(judge_nodes(machine, gpus.collect(), remedy));
        // On a host, the first CUDA program loads nvidia_uvm and makes its node.
        let has_uvm = machine.in_container || machine.modules.is_loaded("nvidia_uvm");
        for path in ["/dev/nvidiactl"]
            .into_iter()
            .chain(has_uvm.then_some("/dev/nvidia-uvm"))
        {
            problems.extend(judge_nodes(
                machine,
                vec![(path.to_owned(), "every GPU".to_owned())],
                remedy,
            ));
        }
    }
    or_ok(
        problems,
        if machine.nodes.is_empty() {
            "no device node is needed"
        } else {
            "the job's user can open the device nodes"
        },
    )
}

/// `wanted` has the nodes of like devices, each with its device's name.
fn judge_nodes(machine: &Machine, wanted: Vec<(String, String)>, if_missing: &str) -> Vec<Verdict> {
    let (mut missing, mut closed, mut problems) = (Vec::new(), Vec::new(), Vec::new());
    for (path, device) in &wanted {
        match machine
            .nodes
            .iter()
            .find(|node| node.path == *path)
            .map(|node| (node, machine.process.can_open(node)))
        {
            None => missing.push(format!("{path} ({device})")),
            Some((node, Some(false))) => closed.push((node, device)),
            Some((_, None)) => {
                return unknown("/proc/self/status does not give the job's user", "");
            }
            Some((_, Some(true))) => {}
        }
    }
    let gravity = if missing.len() + closed.len() == wanted.len() {
        Status::Fail
    } else {
        Status::Warn
    };
    // A container is often given just its share of the host's devices.
    if !missing.is_empty() && (gravity == Status::Fail || !machine.in_container) {
        problems.push(verdict(
            gravity,
            format!("missing: {}", list(missing)),
            if_missing,
        ));
    }
    if let Some((first, _)) = closed.first() {
        let nodes = list(closed.iter().map(|(node, device)| {
            format!(
                "{} ({device}; mode {:03o}, owner {}, group {})",
                node.path, node.mode, node.uid, node.gid
            )
        }));
        let paths = closed
            .iter()
            .map(|(node, _)| node.path.as_str())
            .collect::<Vec<_>>()
            .join(" ");
        let advice = match first.mode {
            mode if mode & 0o006 == 0o006 => {
                "A cgroup or a security module forbids it; ask the scheduler for the device"
                    .to_owned()
            }
            mode if mode & 0o060 == 0o060 && first.gid != 0 => format!(
                "Add the user to group {}, or run: chmod 666 {paths}",
                first.gid
            ),
            _ => format!("Run, and keep with a udev rule: chmod 666 {paths}"),
        };
        problems.push(verdict(
            gravity,
            format!(
                "user {} cannot open {nodes}",
                machine.process.uid.unwrap_or(0)
            ),
            advice,
        ));
    }
    problems
}

pub(super) fn memlock(machine: &Machine, job: &Job<'_>) -> Vec<Verdict> {
    let process = &machine.process;
    if machine.adapters.is_empty() {
        return ok(NO_ADAPTER);
    }
    if process.has_ipc_lock() && !process.in_user_namespace {
        return ok(
            "this process has CAP_IPC_LOCK, which lifts the limit; other users' jobs may not",
        );
    }
    let (soft, hard) = match &process.memlock {
        Ok(limits) => *limits,
        Err(unread) => return unknown(format!("/proc/self/limits {unread}"), "Run: ulimit -Hl"),
    };
    if hard > job.heap_bytes {
        return ok(if soft == hard {
            format!("the limit is {}", size(hard))
        } else {
            format!(
                "the soft limit is {}, which symheap raises to the hard one, {}",
                size(soft),
                size(hard)
            )
        });
    }
    let evidence = format!(
        "a process on {} may lock only {} (ulimit -l), and registering a heap needs over {}{}. A job on one host uses shared memory and works; one on several dies in init",
        machine.host,
        size(hard),
        size(job.heap_bytes),
        if process.has_ipc_lock() {
            "; CAP_IPC_LOCK counts for nothing inside a user namespace"
        } else {
            ""
        },
    );
    let advice = "Raise the limit where the process starts. For ssh (PAM): echo '* - memlock unlimited' > /etc/security/limits.d/memlock.conf. For slurmd: LimitMEMLOCK=infinity in its unit, and PropagateResourceLimitsExcept=MEMLOCK in slurm.conf. For a container: --ulimit memlock=-1";
    vec![verdict(Status::Fail, evidence, advice)]
}

pub(super) fn fork_safety(machine: &Machine, _: &Job<'_>) -> Vec<Verdict> {
    match version_numbers(&machine.kernel) {
        _ if machine.adapters.is_empty() => ok(NO_ADAPTER),
        version if version.is_empty() => unknown("the kernel's release cannot be read", ""),
        version if version >= vec![5, 12] => ok(format!(
            "Linux {} copies registered pages at fork, so ibv_fork_init is not needed",
            machine.kernel
        )),
        _ => unknown(
            format!(
                "on Linux {}, a fork may need ibv_fork_init, which symheap calls. It fails if another library, such as MPI, has registered memory first",
                machine.kernel
            ),
            "If the program forks and symheap warns of this: export RDMAV_FORK_SAFE=1",
        ),
    }
}
