//! The GPU's driver, and whether a NIC can reach the GPU's memory.

use super::{Job, NO_GPUDIRECT, Verdict, list, ok, or_ok, quoted, size, unknown, verdict};
use crate::machine::{Gpu, Library, Modules, NvidiaDriver};
use crate::tree::version_numbers;
use crate::{Machine, Status, Unread};

pub(super) fn driver(machine: &Machine, _: &Job<'_>) -> Vec<Verdict> {
    let gpus = machine.gpus.iter();
    let mut problems: Vec<_> = gpus.filter_map(|gpu| unserved(machine, gpu)).collect();
    if !machine.silent_devices.is_empty() {
        let devices = list(&machine.silent_devices);
        let evidence = format!("the PCI device {devices} {}", Unread::Stalled);
        problems.extend(unknown(evidence, ""));
    }
    if machine.gpus.is_empty() {
        let evidence = "no NVIDIA GPU; GPU programs run with `symheap run --emulate-gpu`";
        return or_ok(problems, evidence);
    }
    let gpus = list(machine.gpus.iter().map(|gpu| &gpu.pci.address));
    match &machine.nvidia {
        Ok(driver) => {
            problems.extend(library_problem(machine, &driver.version, &gpus));
            let version = &driver.version;
            let evidence = format!("driver {version} serves {gpus}, with a matching libcuda");
            or_ok(problems, evidence)
        }
        Err(unread) if problems.is_empty() => {
            unknown(format!("/proc/driver/nvidia/version {unread}"), "")
        }
        Err(_) => problems,
    }
}

fn unserved(machine: &Machine, gpu: &Gpu) -> Option<Verdict> {
    let address = &gpu.pci.address;
    let is_loaded = machine.in_container || !matches!(machine.nvidia, Err(Unread::Absent));
    Some(match gpu.pci.driver.as_deref() {
        Some("nvidia") if gpu.has_stalled => verdict(
            Status::Unknown,
            format!("the driver did not say in time what GPU {address} is"),
            "See whether this returns: nvidia-smi",
        ),
        Some("nvidia") if is_loaded => return None,
        Some("vfio-pci") => verdict(
            Status::Warn,
            format!("GPU {address} is bound to vfio-pci, for a virtual machine"),
            format!("To use it here: driverctl unset-override {address}"),
        ),
        Some("nouveau") => verdict(
            Status::Fail,
            format!("GPU {address} is bound to nouveau, which has no CUDA"),
            "Install NVIDIA's driver, and run: echo 'blacklist nouveau' > \
             /etc/modprobe.d/no-nouveau.conf\nThen rebuild the initramfs, and reboot",
        ),
        _ => {
            let logged = machine.logged(&["NVRM", address.trim_end_matches(".0")]);
            let logged = quoted(logged.or(machine.logged(&["unsigned module"])));
            verdict(
                Status::Fail,
                format!("GPU {address} has no working NVIDIA driver{logged}"),
                "Install NVIDIA's driver for this kernel, then: modprobe nvidia",
            )
        }
    })
}

fn library_problem(machine: &Machine, driver: &str, gpus: &str) -> Option<Verdict> {
    if let Some(unread) = &machine.libraries.unread {
        return unknown(format!("a library folder {unread}"), "").pop();
    }
    // The forward-compatibility package brings a newer libcuda for an older kernel module, and
    // is on the loader's path only where it is needed.
    let (compatible, plain): (Vec<&Library>, Vec<_>) =
        (machine.libraries.cuda.iter()).partition(|library| library.path.contains("compat"));
    let is_new_enough = |version: &str| version_numbers(version) >= version_numbers(driver);
    if (compatible.iter()).any(|it| it.version.as_deref().is_none_or(is_new_enough)) {
        return None;
    }
    let evidence = match plain.first().or(compatible.first()) {
        None => format!("driver {driver} is loaded for GPU {gpus}, but there is no libcuda.so.1"),
        Some(library) if library.is_stub => format!(
            "{} leads to the toolkit's stub, which cannot drive GPU {gpus}",
            library.path
        ),
        Some(Library { path, version, .. }) => format!(
            "{path} is version {}, but the kernel's driver for GPU {gpus} is {driver}",
            version.as_deref().filter(|&version| version != driver)?
        ),
    };
    let advice = if machine.in_container {
        "Remove any libcuda from the image, and let the container runtime bring the host's: \
         docker run --gpus all, or apptainer --nv"
            .to_owned()
    } else {
        format!("Install the libcuda of driver {driver}; after a driver upgrade, reboot")
    };
    Some(verdict(Status::Fail, evidence, advice))
}

pub(super) fn peer_memory(machine: &Machine, job: &Job<'_>) -> Vec<Verdict> {
    if !machine.has_gpu_and_adapter() {
        return ok(NO_GPUDIRECT);
    }
    if let Some(client) = machine.modules.peer_memory_client() {
        return ok(format!("the peer-memory client {client} is loaded"));
    }
    let Ok(NvidiaDriver {
        version,
        is_open: Some(is_open),
    }) = &machine.nvidia
    else {
        return unknown(
            "no peer-memory client is loaded, and the GPU's driver is unknown",
            "",
        );
    };
    // Enterprise Linux 8 calls its kernel 4.18, and has dma-buf for RDMA since 8.7.
    let kernel_has_dma_buf = version_numbers(&machine.kernel) >= vec![5, 12]
        || (machine.kernel.contains(".el8")
            && version_numbers(&machine.kernel) >= vec![4, 18, 0, 425]);
    let no_dma_buf = if !is_open {
        format!("driver {version} is the closed kernel module")
    } else if machine.kernel.is_empty() {
        return unknown(
            "dma-buf depends on the kernel's release, which is unknown",
            "",
        );
    } else if !kernel_has_dma_buf {
        format!("Linux {} is older than 5.12", machine.kernel)
    } else if machine.adapters.iter().all(|adapter| {
        adapter
            .driver
            .as_deref()
            .is_none_or(|driver| driver == "mlx4_core")
    }) {
        "no adapter here can register one".to_owned()
    } else {
        return ok(format!(
            "dma-buf: the open driver {version} on Linux {}",
            machine.kernel
        ));
    };
    if !machine.modules.sees_loaded {
        let evidence = format!("the loaded modules cannot be seen, and {no_dma_buf}");
        return unknown(evidence, "On the host, run: lsmod | grep peer");
    }
    let installed = machine
        .modules
        .installed
        .iter()
        .flatten()
        .find(|module| Modules::is_peer_memory(&module.name));
    let module = installed.map_or("nvidia-peermem", |module| &module.name);
    let lacks_api = machine.modules.has_peer_memory_api == Some(false);
    let api = match lacks_api {
        true => "; this kernel lacks ib_register_peer_memory_client, so none can load",
        false => "",
    };
    let is_blocked = (super::modules::check(machine, job).iter())
        .any(|verdict| verdict.status >= Status::Warn && verdict.advice.contains(module));
    let first = if lacks_api {
        "Install DOCA or MLNX_OFED, reinstall the GPU driver, and run: modprobe nvidia-peermem"
            .to_owned()
    } else if is_blocked {
        format!("Follow the advice under modules, so that {module} can load")
    } else {
        format!("On the host, run: modprobe {module}")
    };
    let advice =
        format!("{first}\nOr use NVIDIA's open kernel module on Linux 5.12 or newer, for dma-buf");
    let gpus = list(machine.gpus.iter().map(|gpu| &gpu.pci.address));
    let evidence = format!(
        "no NIC can reach the memory of GPU {gpus}, so GPU heaps go to pinned host memory. Neither nvidia_peermem nor nv_peer_mem is loaded{api}; and there is no dma-buf, since {no_dma_buf}"
    );
    vec![verdict(Status::Warn, evidence, advice)]
}

pub(super) fn bar1(machine: &Machine, job: &Job<'_>) -> Vec<Verdict> {
    if !machine.has_gpu_and_adapter() {
        return ok(NO_GPUDIRECT);
    }
    let judge = |gpu: &Gpu| match gpu.bar1_bytes {
        None => Some(verdict(
            Status::Unknown,
            format!(
                "the PCI resources of GPU {} cannot be read",
                gpu.pci.address
            ),
            "",
        )),
        Some(bytes) if bytes > job.heap_bytes => None,
        Some(bytes) => Some(verdict(
            Status::Warn,
            format!(
                "GPU {} has a BAR1 of {}, and a NIC needs the whole heap, {}, mapped through it",
                gpu.pci.address,
                size(bytes),
                size(job.heap_bytes)
            ),
            format!(
                "Turn on Resizable BAR and Above 4G Decoding in the firmware, or: export SYMHEAP_HEAP_SIZE={}",
                size(bytes / 2).replace(' ', "")
            ),
        )),
    };
    let least = machine
        .gpus
        .iter()
        .filter_map(|gpu| gpu.bar1_bytes)
        .min()
        .unwrap_or(0);
    or_ok(
        machine.gpus.iter().filter_map(judge).collect(),
        format!("each GPU has a BAR1 of at least {}", size(least)),
    )
}
