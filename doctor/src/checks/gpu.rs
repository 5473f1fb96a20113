//! The GPU's driver, and whether a NIC can reach the GPU's memory.

use super::{Job, NO_GPUDIRECT, Verdict, list, ok, or_ok, quoted, size, unknown, verdict};
use crate::machine::{Library, Modules, NvidiaDriver};
use crate::tree::version_numbers;
use crate::{Machine, Status};

pub(super) fn driver(machine: &Machine, _: &Job<'_>) -> Vec<Verdict> {
    if machine.gpus.is_empty() {
        return ok("no NVIDIA GPU; GPU programs run with `symheap run --emulate-gpu`");
    }
    let mut problems = Vec::new();
    for gpu in &machine.gpus {
        let address = &gpu.pci.address;
        problems.push(match gpu.pci.driver.as_deref() {
            Some("nvidia") if machine.nvidia.is_some() || machine.in_container => continue,
            Some("vfio-pci") => verdict(Status::Warn, format!("GPU {address} is bound to vfio-pci, for a virtual machine"), format!("To use it here: driverctl unset-override {address}")),
            Some("nouveau") => verdict(Status::Fail, format!("GPU {address} is bound to nouveau, which has no CUDA"), "Install NVIDIA's driver, then: echo 'blacklist nouveau' > /etc/modprobe.d/no-nouveau.conf; rebuild the initramfs and reboot"),
            _ => verdict(Status::Fail, format!("GPU {address} has no working NVIDIA driver{}", quoted(machine.logged(&["NVRM", address]))), "Install NVIDIA's driver for this kernel, then: modprobe nvidia"),
        });
    }
    let Some(driver) = &machine.nvidia else {
        return if problems.is_empty() {
            unknown("/proc/driver/nvidia/version cannot be read", "")
        } else {
            problems
        };
    };
    problems.extend(library_problem(machine, driver));
    or_ok(
        problems,
        format!(
            "driver {} serves {}, with a matching libcuda",
            driver.version,
            list(machine.gpus.iter().map(|gpu| &gpu.pci.address))
        ),
    )
}

fn library_problem(machine: &Machine, driver: &NvidiaDriver) -> Option<Verdict> {
    if let Some(unread) = &machine.libraries.unread {
        return Some(verdict(
            Status::Unknown,
            format!("a library folder {unread}"),
            "",
        ));
    }
    let gpus = list(machine.gpus.iter().map(|gpu| &gpu.pci.address));
    // The forward-compatibility package brings a newer libcuda for an older kernel module.
    let fits = |library: &Library| {
        library.version.as_ref().is_none_or(|version| {
            *version == driver.version
                || (library.path.contains("compat")
                    && version_numbers(version) > version_numbers(&driver.version))
        })
    };
    let advice = if machine.in_container {
        "Remove any libcuda from the image, and let the container runtime bring the host's: docker run --gpus all, or apptainer --nv".to_owned()
    } else {
        format!(
            "Install the libcuda of driver {}; after a driver upgrade, reboot",
            driver.version
        )
    };
    match machine.libraries.cuda.first() {
        _ if machine.libraries.cuda.iter().any(fits) => None,
        Some(Library { path, version }) => Some(verdict(
            Status::Fail,
            format!(
                "{path} is version {}, but the kernel's driver for GPU {gpus} is {}",
                version.as_deref().unwrap_or("unknown"),
                driver.version
            ),
            advice,
        )),
        None => Some(verdict(
            Status::Fail,
            format!(
                "driver {} is loaded for GPU {gpus}, but there is no libcuda.so.1",
                driver.version
            ),
            advice,
        )),
    }
}

pub(super) fn peer_memory(machine: &Machine, _: &Job<'_>) -> Vec<Verdict> {
    if !machine.has_gpu_and_adapter() {
        return ok(NO_GPUDIRECT);
    }
    if let Some(client) = machine.modules.peer_memory_client() {
        return ok(format!("the peer-memory client {client} is loaded"));
    }
    let Some(NvidiaDriver {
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
    let installed = machine
        .modules
        .installed
        .iter()
        .flatten()
        .find(|module| Modules::is_peer_memory(&module.name));
    let module = installed.map_or("nvidia-peermem", |module| &module.name);
    let (api, advice) = match machine.modules.has_peer_memory_api {
        Some(false) => ("; this kernel lacks ib_register_peer_memory_client, so none can load", "Install NVIDIA's open kernel module, which has dma-buf; or install DOCA or MLNX_OFED, reinstall the GPU driver, and run: modprobe nvidia-peermem".to_owned()),
        _ => ("", format!("On the host, run: modprobe {module}. Or install NVIDIA's open kernel module, on Linux 5.12 or newer")),
    };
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
    let judge = |gpu: &crate::machine::Gpu| match gpu.bar1_bytes {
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
