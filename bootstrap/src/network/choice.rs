//! Picks the one address of each host that the whole job will use.
//!
//! Names and routing tables mislead: every host has a container bridge, and a fast link may join
//! only two of them. So the choice rests on which subnets all hosts have, and on which addresses
//! answered while the control tree was built.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::Address;

/// What a host has learnt about the network.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reach {
    /// Its own addresses, best first.
    pub addresses: Vec<Address>,
    /// Both ends of connections to other hosts that worked.
    pub worked: Vec<IpAddr>,
    /// Other hosts' addresses that did not answer when a later choice did.
    pub failed: Vec<IpAddr>,
}

impl Reach {
    /// Takes in what another PE of the same host has learnt.
    pub fn add(&mut self, other: Self) {
        if self.addresses.is_empty() {
            self.addresses = other.addresses;
        }
        self.worked.extend(other.worked);
        self.failed.extend(other.failed);
    }
}

pub(crate) fn choose_address(hosts: &[Reach], mine: usize) -> Option<IpAddr> {
    let worked = || hosts.iter().flat_map(|host| &host.worked);
    let failed = || hosts.iter().flat_map(|host| &host.failed);
    let merit = |address: &Address| {
        let holders = hosts
            .iter()
            .filter(|host| host.addresses.iter().any(|own| own.ip == address.ip));
        let is_unique = holders.count() == 1;
        let is_on_all_hosts = hosts.iter().all(|host| {
            host.addresses
                .iter()
                .any(|own| address.subnet_contains(own.ip))
        });
        let subnet_failed = failed().any(|&ip| address.subnet_contains(ip));
        let subnet_worked = worked().any(|&ip| address.subnet_contains(ip));
        let has_worked = worked().any(|&ip| ip == address.ip);
        (
            is_unique,
            is_on_all_hosts && (subnet_worked || !subnet_failed),
            has_worked,
            subnet_worked,
        )
    };
    // Of equals, the last wins.
    hosts
        .get(mine)?
        .addresses
        .iter()
        .rev()
        .max_by_key(|address| merit(address))
        .map(|address| address.ip)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each host is its addresses, all in /24 subnets.
    fn choices(hosts: &[&str], worked: &str, failed: &str) -> String {
        let ips =
            |list: &str| Vec::from_iter(list.split_whitespace().map(|ip| ip.parse().unwrap()));
        let host = |list: &&str| Reach {
            addresses: ips(list)
                .into_iter()
                .map(|ip| Address { ip, prefix: 24 })
                .collect(),
            ..Reach::default()
        };
        let mut hosts: Vec<Reach> = hosts.iter().map(host).collect();
        (hosts[1].worked, hosts[1].failed) = (ips(worked), ips(failed));
        Vec::from_iter(
            (0..hosts.len()).map(|host| choose_address(&hosts, host).unwrap().to_string()),
        )
        .join(" ")
    }

    #[test]
    fn an_address_that_every_host_has_is_never_chosen() {
        let hosts = ["172.17.0.1 10.0.1.1", "172.17.0.1 10.0.2.1"];
        assert_eq!(
            choices(&hosts, "10.0.1.1 10.0.2.1", ""),
            "10.0.1.1 10.0.2.1"
        );
    }

    #[test]
    fn a_subnet_of_all_hosts_beats_a_link_between_two() {
        let hosts = ["10.9.0.1 10.0.0.1", "10.9.0.2 10.0.0.2", "10.0.0.3"];
        assert_eq!(
            choices(&hosts, "10.9.0.1 10.9.0.2", ""),
            "10.0.0.1 10.0.0.2 10.0.0.3"
        );
    }

    #[test]
    fn a_route_that_worked_beats_a_subnet_that_did_not() {
        let hosts = ["10.9.0.1 10.0.1.1", "10.9.0.2 10.0.2.1"];
        assert_eq!(
            choices(&hosts, "10.0.1.1 10.0.2.1", "10.9.0.1"),
            "10.0.1.1 10.0.2.1"
        );
    }
}
