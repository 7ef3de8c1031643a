//! Who is who, and who may reach what: gatehouse.toml and the gateway's own keys, checked and indexed.

mod caller;
mod file;
mod home;
mod host;
mod load;

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use russh::keys::ssh_key::certificate::CertType;
use russh::keys::{Certificate, PrivateKey};

pub use caller::{Caller, Credential, Person, Role};
pub use file::Name;
pub use home::Home;
pub use host::{AgentKey, Host, Login, Reach, Sshd};
pub use load::{DEFAULT_POLICY, MAX_HOPS};

use crate::policy::{Policy, Tool};
use crate::shell::Grammars;
use crate::ssh::address::Address;
use crate::ssh::keys::{Key, is_vouched_for};

/// The directory in force. A reload replaces it whole.
pub type Current = tokio::sync::watch::Receiver<Arc<Directory>>;

pub struct Directory {
    pub home: Home,
    pub listen: SocketAddr,
    pub agent_listen: SocketAddr,
    /// What callers call the gateway, the usual name first.
    pub names: Vec<String>,
    pub keys: GatewayKeys,
    pub grammars: Arc<Grammars>,
    user_authorities: Vec<Key>,
    policies: HashMap<String, Arc<Policy>>,
    callers: BTreeMap<String, Arc<Caller>>,
    caller_by_key: HashMap<Key, Arc<Caller>>,
    caller_by_principal: HashMap<String, Arc<Caller>>,
    hosts: BTreeMap<String, Arc<Host>>,
    hosts_by_address: HashMap<Address, Vec<Arc<Host>>>,
    host_by_agent_key: HashMap<Key, Arc<Host>>,
}

pub struct GatewayKeys {
    /// What callers see.
    pub host: PrivateKey,
    /// What hosts authorize.
    pub client: Arc<PrivateKey>,
    /// Signs the certificates of jumps, and of logins to hosts.
    pub authority: PrivateKey,
}

impl Directory {
    /// Whether a signature by this key could log in. With a user CA, any key may come with a certificate.
    pub fn may_know(&self, key: &Key) -> bool {
        !self.user_authorities.is_empty() || self.caller_by_key.contains_key(key)
    }

    /// Who holds this credential now, if anyone does.
    pub fn identify(&self, credential: &Credential, from: IpAddr) -> Option<Arc<Caller>> {
        match credential {
            Credential::Key(key) => self.caller_by_key.get(key).cloned(),
            Credential::Certificate(certificate) => self.certified_caller(certificate, from),
        }
    }

    pub fn caller(&self, name: &str) -> Option<&Arc<Caller>> {
        self.callers.get(name)
    }

    pub fn people(&self) -> impl Iterator<Item = &Person> {
        self.callers.values().filter_map(|caller| caller.as_person())
    }

    pub fn policy(&self, name: &str) -> Option<&Arc<Policy>> {
        self.policies.get(name)
    }

    /// For the operator and the gateway itself. Callers go through `host_for`.
    pub fn host(&self, name: &str) -> Option<&Arc<Host>> {
        self.hosts.get(name)
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Arc<Host>> {
        self.hosts.values()
    }

    /// A host that the caller may not reach looks the same as one that does not exist.
    pub fn host_for(&self, caller: &Caller, name: &str) -> Option<&Arc<Host>> {
        self.host(name).filter(|host| caller.may_reach(host))
    }

    /// The hosts that a jump to this name or address could mean.
    pub fn jump_hosts(&self, caller: &Caller, to: &Address) -> Vec<&Arc<Host>> {
        let known = self.hosts_by_address.get(to).into_iter().flatten();
        let mut hosts: Vec<_> = known.filter(|host| caller.may_reach(host)).collect();
        // A host's own name comes before another's address.
        hosts.sort_by_key(|host| !host.name.eq_ignore_ascii_case(&to.host));
        hosts
    }

    pub fn host_of_agent(&self, key: &Key) -> Option<&Arc<Host>> {
        self.host_by_agent_key.get(key)
    }

    fn certified_caller(&self, certificate: &Certificate, from: IpAddr) -> Option<Arc<Caller>> {
        let satisfied = |(option, value): (&String, &String)| option == "source-address" && lists(value, from);
        if !is_vouched_for(certificate, CertType::User, &self.user_authorities)
            || !certificate.critical_options().iter().all(satisfied)
        {
            return None;
        }
        let mut named = certificate.valid_principals().iter().filter_map(|name| self.caller_by_principal.get(name));
        let caller = named.next()?;
        if named.any(|other| other.name != caller.name) {
            return None;
        }
        let mut caller = Caller::clone(caller);
        for (extension, tool) in [("permit-pty", Tool::TerminalOpen), ("permit-port-forwarding", Tool::TunnelOpen)] {
            if !certificate.extensions().contains_key(extension) {
                caller.limits.excluded_tools.push(tool);
            }
        }
        Some(Arc::new(caller))
    }
}

/// Whether a certificate's `source-address` list holds this address.
fn lists(networks: &str, address: IpAddr) -> bool {
    let address = address.to_canonical();
    networks.split(',').any(|network| {
        network.parse() == Ok(address)
            || network.parse::<ipnet::IpNet>().is_ok_and(|network| network.contains(&address))
    })
}

#[cfg(test)]
pub(crate) mod tests;
