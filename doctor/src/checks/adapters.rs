//! Each adapter and port by itself.

use std::collections::BTreeMap;

use super::{Job, NO_ADAPTER, Verdict, list, ok, or_ok, quoted, verdict};
use crate::machine::{Adapter, Port};
use crate::{Machine, Status, Unread};

pub(super) fn answers(machine: &Machine, _: &Job<'_>) -> Vec<Verdict> {
    let mut problems: Vec<Verdict> = machine
        .adapters
        .iter()
        .filter_map(|adapter| silence(machine, adapter))
        .collect();
    // A container may see the whole bus but only its own RDMA devices.
    for pci in machine
        .idle_controllers
        .iter()
        .filter(|pci| !machine.in_container && pci.driver.as_deref() != Some("vfio-pci"))
    {
        let evidence = format!(
            "the InfiniBand controller {} has no RDMA device{}",
            pci.address,
            quoted(machine.logged(&[&pci.address]))
        );
        problems.push(verdict(
            Status::Warn,
            evidence,
            "Load its RDMA driver, such as: modprobe mlx5_ib. If that fails, power-cycle the host",
        ));
    }
    let firmware = |adapter: &Adapter| match &adapter.firmware {
        Ok(version) if !version.is_empty() => format!("{} (firmware {version})", adapter.name),
        _ => adapter.name.clone(),
    };
    or_ok(
        problems,
        if machine.adapters.is_empty() {
            NO_ADAPTER.to_owned()
        } else {
            format!("answering: {}", list(machine.adapters.iter().map(firmware)))
        },
    )
}

fn silence(machine: &Machine, adapter: &Adapter) -> Option<Verdict> {
    let name = &adapter.name;
    let of_port = |port: &Port| match &port.state {
        Ok(state) if state.is_empty() => Some((
            Status::Fail,
            format!("the state of port {} is empty", port.name),
        )),
        Ok(_) if port.gids.as_ref().err() == Some(&Unread::Stalled) => Some((
            Status::Fail,
            format!("the GID table of port {} {}", port.name, Unread::Stalled),
        )),
        Ok(_) => None,
        Err(unread @ (Unread::Denied | Unread::OutOfTime)) => Some((
            Status::Unknown,
            format!("the state of port {} {unread}", port.name),
        )),
        Err(unread) => Some((
            Status::Fail,
            format!("the state of port {} {unread}", port.name),
        )),
    };
    let (status, symptom) = adapter
        .ports
        .iter()
        .filter_map(of_port)
        .max_by_key(|found| found.0)
        .or_else(|| match &adapter.firmware {
            Err(Unread::OutOfTime) if adapter.ports.is_empty() => {
                Some((Status::Unknown, format!("{name} {}", Unread::OutOfTime)))
            }
            _ if adapter.ports.is_empty() => Some((Status::Fail, "it shows no port".to_owned())),
            Err(unread @ (Unread::Stalled | Unread::Failed(_))) => {
                Some((Status::Fail, format!("its firmware version {unread}")))
            }
            _ => None,
        })?;
    if status == Status::Unknown {
        return Some(verdict(status, symptom, ""));
    }
    let address = adapter.pci.as_ref().map_or("", |pci| &pci.address);
    let logged = machine.logged(&[&format!("{name}:"), "fail"]).or_else(|| {
        ["timeout", "health", "fail"].into_iter().find_map(|word| {
            machine
                .logged(&[address, word])
                .filter(|_| !address.is_empty())
        })
    });
    let evidence = format!(
        "{name} is not answering its driver: {symptom}{}. ibstat calls this \"Device or resource busy\", but no process holds it",
        quoted(logged)
    );
    Some(verdict(
        status,
        evidence,
        format!(
            "Power-cycle the host; a reboot may not reset the adapter. If it recurs, match its firmware to the driver (cat /sys/class/infiniband/{name}/fw_ver; mstflint -d {address} query), and use one set of modules, the kernel's or the vendor's"
        ),
    ))
}

/// A fault is fatal only on a host that has no other port to use.
fn gravity(machine: &Machine) -> Status {
    if machine.active_ports().next().is_some() {
        Status::Warn
    } else {
        Status::Fail
    }
}

/// Its link is up, and it waits for a subnet manager.
fn awaits_manager(port: &Port) -> bool {
    port.is_infiniband()
        && port
            .state
            .as_ref()
            .is_ok_and(|state| state.starts_with("INIT") || state == "ARMED")
}

pub(super) fn links(machine: &Machine, _: &Job<'_>) -> Vec<Verdict> {
    let judge = |port: &Port| {
        let name = &port.name;
        let Some(state) = port.state.as_ref().ok().filter(|state| !state.is_empty()) else {
            return Some(verdict(
                Status::Unknown,
                format!("the state of port {name} cannot be read"),
                "",
            ));
        };
        if port.is_active() {
            let is_degraded = port.is_infiniband() && port.rate.contains("(1X");
            return is_degraded.then(|| {
                verdict(
                    Status::Warn,
                    format!("port {name} is active on a single lane, at {}", port.rate),
                    "Reseat or replace its cable, then check with: ibstat",
                )
            });
        }
        let interface = port
            .gids
            .iter()
            .flatten()
            .find_map(|gid| gid.interface.as_deref())
            .unwrap_or("INTERFACE");
        let advice = match port.physical_state.as_str() {
            _ if awaits_manager(port) => "The link is up; see subnet-manager".to_owned(),
            _ if port.is_roce() => format!(
                "Run: ip link set {interface} up; then check the cable and the switch. Jobs use only active ports"
            ),
            "Disabled" => format!(
                "Enable it: ibportstate -C {} -D 0 enable",
                name.replace(':', " -P ")
            ),
            _ => "Check the cable and the switch's port, then: ibstat. Jobs use only active ports"
                .to_owned(),
        };
        Some(verdict(
            gravity(machine),
            format!(
                "port {name} is {state}, not ACTIVE (physical state {})",
                port.physical_state
            ),
            advice,
        ))
    };
    let active = list(
        machine
            .active_ports()
            .map(|port| format!("{} ({}, {})", port.name, port.link_layer, port.rate)),
    );
    or_ok(
        machine.ports().filter_map(judge).collect(),
        if active.is_empty() {
            NO_ADAPTER.to_owned()
        } else {
            format!("active: {active}")
        },
    )
}

pub(super) fn subnet_manager(machine: &Machine, _: &Job<'_>) -> Vec<Verdict> {
    let ports = || machine.ports().filter(|port| port.is_infiniband());
    let guid = |port: &Port| port.prefix_and_guid().map(|(_, guid)| guid);
    let mut problems = Vec::new();

    let waiting = list(ports().filter(|port| awaits_manager(port)).map(|port| {
        format!(
            "{} is in {}",
            port.name,
            port.state.as_deref().unwrap_or("")
        )
    }));
    if !waiting.is_empty() {
        let has_infiniband = ports().any(Port::is_active);
        let evidence =
            format!("{waiting}: the link is up, but no subnet manager has set the port up");
        problems.push(verdict(if has_infiniband { Status::Warn } else { Status::Fail }, evidence, "Run a subnet manager on the fabric, on a switch or on one host, and at most one per port: systemctl enable --now opensm"));
    }

    let default_guid = ports()
        .find(|port| port.is_active() || awaits_manager(port))
        .or(ports().next())
        .and_then(guid);
    let mut by_port: BTreeMap<Option<u64>, Vec<u32>> = BTreeMap::new();
    for manager in &machine.subnet_managers {
        by_port
            .entry(manager.port_guid.or(default_guid))
            .or_default()
            .push(manager.pid);
    }
    for (port_guid, pids) in by_port.into_iter().filter(|(_, pids)| pids.len() > 1) {
        let by_guid = || {
            port_guid.map_or("the default port".to_owned(), |guid| {
                format!("the port with GUID {guid:#018x}")
            })
        };
        let port = ports()
            .find(|port| port_guid.is_some() && guid(port) == port_guid)
            .map_or_else(by_guid, |port| port.name.clone());
        let evidence = format!(
            "opensm runs {} times on {port}, as processes {}, and only one can bind it{}",
            pids.len(),
            list(&pids),
            quoted(machine.logged(&["already in use"]))
        );
        let extra = pids[1..]
            .iter()
            .map(u32::to_string)
            .collect::<Vec<_>>()
            .join(" ");
        problems.push(verdict(Status::Warn, evidence, format!("Run at most one per port: kill {extra}. Then find the second service that starts it: systemctl list-units 'opensm*'")));
    }
    let managed = list(ports().filter(|port| port.is_active()).map(|port| {
        format!(
            "{} (manager at LID {})",
            port.name,
            port.sm_lid.unwrap_or(0)
        )
    }));
    or_ok(
        problems,
        if managed.is_empty() {
            "no InfiniBand port needs one".to_owned()
        } else {
            format!("managed: {managed}")
        },
    )
}

pub(super) fn gids(machine: &Machine, _: &Job<'_>) -> Vec<Verdict> {
    let ports: Vec<&Port> = machine
        .active_ports()
        .filter(|port| port.is_roce())
        .collect();
    if ports.is_empty() {
        return ok("no active RoCE port");
    }
    let routable = |port: &Port| {
        port.usable_gids()
            .filter(|gid| !gid.is_link_local())
            .max_by_key(|gid| (gid.kind.as_deref() == Some("RoCE v2"), gid.is_ipv4()))
            .cloned()
    };
    let has_other_port = machine
        .active_ports()
        .any(|port| port.is_infiniband() || routable(port).is_some());
    let judge = |port: &&Port| {
        let name = &port.name;
        let table = match &port.gids {
            Ok(table) if routable(port).is_none() => table,
            Ok(_) => return None,
            Err(unread) => {
                return Some(verdict(
                    Status::Unknown,
                    format!("the GID table of {name} {unread}"),
                    "",
                ));
            }
        };
        let interface = table
            .iter()
            .find_map(|gid| gid.interface.as_deref())
            .unwrap_or("INTERFACE");
        let give_address =
            format!("Give its interface an address: ip address add ADDRESS/PREFIX dev {interface}");
        let hidden = table
            .iter()
            .find(|gid| !gid.interface_is_visible && !gid.is_link_local());
        let (lack, advice) = match hidden.or(table.first()) {
            Some(gid) if !gid.interface_is_visible => (format!("its GIDs belong to {}, outside this network namespace", gid.interface.as_deref().unwrap_or("an interface")), "Use the host's network (docker run --network host), or move the interface into the container".to_owned()),
            Some(_) => (format!("it has only link-local GIDs, since {interface} has no IP address"), give_address),
            None if machine.in_container => ("its GID table is empty here".to_owned(), format!("Use the host's network (docker run --network host). Or: {give_address}")),
            None => ("its GID table is empty".to_owned(), give_address),
        };
        Some(verdict(
            if has_other_port {
                Status::Warn
            } else {
                Status::Fail
            },
            format!("RoCE port {name} has no usable GID: {lack}"),
            advice,
        ))
    };
    let chosen = list(ports.iter().filter_map(|port| {
        routable(port).map(|gid| format!("{} at index {}", port.name, gid.index))
    }));
    or_ok(
        ports.iter().filter_map(judge).collect(),
        format!("usable GIDs: {chosen}"),
    )
}
