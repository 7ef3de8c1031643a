//! Which grants may stand in for an approval, and whether running work still meets a new decision.

use serde::{Deserialize, Serialize};

use super::{Confinement, Decision, Verdict};
use crate::shell::Effect;

/// The widest grant that may meet a reason in place of a person, narrowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Leeway {
    /// A deny, or a tool that is always asked about.
    None,
    /// A rule or a risky command: only a grant for this very request.
    Exact,
    /// A plain write, or opaque code.
    Timed,
}

impl Decision {
    pub fn leeway(&self) -> Leeway {
        let most = match self.verdict {
            Verdict::Deny => Leeway::None,
            _ if self.reading.effect() >= Effect::Risky => Leeway::Exact,
            _ => Leeway::Timed,
        };
        let asking = self.reasons.iter().filter(|reason| reason.verdict > Verdict::Allow);
        asking.map(|reason| reason.leeway).fold(most, Leeway::min)
    }
}

impl Confinement {
    /// Whether a process that started in this is held at least as tightly as `wanted` would hold it.
    pub fn meets(&self, wanted: &Confinement) -> bool {
        let within = |some: &[String], all: &[String]| some.iter().all(|path| all.contains(path));
        let writes_nothing = self.writable.as_ref().is_some_and(Vec::is_empty);
        wanted.writable.as_ref().is_none_or(|wanted| self.writable.as_ref().is_some_and(|own| within(own, wanted)))
            && (writes_nothing || within(&wanted.read_only, &self.read_only))
            && within(&wanted.hidden, &self.hidden)
            && within(&wanted.hidden_names, &self.hidden_names)
            && self.no_network >= wanted.no_network
            && self.no_subprocess >= wanted.no_subprocess
            && self.no_elevation >= wanted.no_elevation
    }
}
