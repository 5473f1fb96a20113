//! What can slow or stop a NIC's direct access to a GPU on the PCI bus.

use std::collections::BTreeMap;

use super::{Job, NO_GPUDIRECT, Verdict, list, ok, unknown, verdict};
use crate::machine::PciDevice;
use crate::{Machine, Status, Unread};

fn devices(machine: &Machine) -> impl Iterator<Item = &PciDevice> {
    machine.gpus.iter().map(|gpu| &gpu.pci).chain(
        machine
            .adapters
            .iter()
            .filter_map(|adapter| adapter.pci.as_ref()),
    )
}

pub(super) fn acs(machine: &Machine, _: &Job<'_>) -> Vec<Verdict> {
    if !machine.has_gpu_and_adapter() {
        return ok(NO_GPUDIRECT);
    }
    let ports: BTreeMap<&String, Option<bool>> = devices(machine)
        .flat_map(|device| &device.switch_ports)
        .map(|port| (&port.address, port.redirects))
        .collect();
    let redirecting: Vec<&String> = ports
        .iter()
        .filter(|(_, redirects)| **redirects == Some(true))
        .map(|(address, _)| *address)
        .collect();
    if !redirecting.is_empty() {
        let commands: Vec<String> = redirecting
            .iter()
            .map(|address| format!("setpci -s {address} ECAP_ACS+0x6.w=0000"))
            .collect();
        let evidence = format!(
            "ACS on the switch ports {} sends traffic between GPU and NIC through the CPU, which slows it and can hang it",
            list(redirecting)
        );
        vec![verdict(
            Status::Warn,
            evidence,
            format!(
                "Unless virtual machines use these devices, turn ACS off in the firmware, or until the next boot: {}",
                commands.join("; ")
            ),
        )]
    } else if ports.values().any(Option::is_none) {
        unknown(
            "only root can read the ACS state of PCI switches",
            "Run: sudo lspci -vvv | grep ACSCtl",
        )
    } else {
        ok(if ports.is_empty() {
            "no PCI switch lies above a GPU or a NIC"
        } else {
            "no PCI switch redirects peer-to-peer traffic"
        })
    }
}

pub(super) fn iommu(machine: &Machine, _: &Job<'_>) -> Vec<Verdict> {
    if !machine.has_gpu_and_adapter() {
        return ok(NO_GPUDIRECT);
    }
    let translated = list(
        devices(machine)
            .filter(|device| {
                device
                    .iommu
                    .as_ref()
                    .is_ok_and(|kind| kind.starts_with("DMA"))
            })
            .map(|device| &device.address),
    );
    if !translated.is_empty() {
        let evidence = format!(
            "the IOMMU translates addresses for {translated}, which can slow or stop a NIC's access to GPU memory"
        );
        return vec![verdict(
            Status::Warn,
            evidence,
            "Outside a virtual machine, add iommu=pt to the kernel's command line, and reboot",
        )];
    }
    match devices(machine).find_map(|device| {
        device
            .iommu
            .as_ref()
            .err()
            .filter(|unread| **unread != Unread::Absent)
            .map(|unread| (device, unread))
    }) {
        Some((device, unread)) => unknown(
            format!("the IOMMU group type of {} {unread}", device.address),
            "Look for iommu=pt in /proc/cmdline",
        ),
        None => ok("the IOMMU is off, or passes GPUs and NICs through"),
    }
}
