//! Finds out what this kernel enforces, by really trying a forbidden write and a forbidden read.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use rustix::process::DumpableBehavior;

use super::prepare_with;
use crate::agent::account::Account;
use crate::agent::child;
use crate::agent::sandbox::{Means, Unavailable};
use crate::policy::Confinement;

/// Built-in commands only. It prints what it managed to do.
const TRIAL: &str = r#"
    read line < "$1/open" && echo read
    echo > "$TMPDIR/new" && echo wrote
    read line < "$1/secret" && echo read a hidden file
    echo > "$1/new" && echo wrote outside its folder
"#;
const EXPECTED: &str = "read\nwrote\n";

/// The strongest means that works here. The first success is remembered. Blocks for a few milliseconds until then.
pub fn probe() -> Result<Means, Unavailable> {
    static PROVEN: OnceLock<Means> = OnceLock::new();
    if let Some(means) = PROVEN.get() {
        return Ok(*means);
    }
    // A command of the agent's own account may send it a signal. That must not leave the keys in a core file.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).map_err(std::io::Error::from)?;
    let means = attempt(Means::Namespaces).or_else(|Unavailable(cause)| {
        attempt(Means::LandlockAlone).inspect(|_| tracing::warn!(%cause, "no mount namespaces: using Landlock alone"))
    })?;
    Ok(*PROVEN.get_or_init(|| means))
}

fn attempt(means: Means) -> Result<Means, Unavailable> {
    let account = Account::current().map_err(|error| Unavailable(error.to_string()))?;
    let folder = super::private_folder(&account)?;
    for name in ["open", "secret"] {
        fs::write(folder.path().join(name), "text\n")?;
    }
    let hidden = vec![folder.path().join("secret").to_string_lossy().into_owned()];
    let confinement = Confinement { writable: Some(Vec::new()), hidden, ..Confinement::default() };
    match run_trial(means, &confinement, &account, folder.path())? {
        done if done == EXPECTED => Ok(means),
        done => Err(Unavailable(format!("a trial command should have printed {EXPECTED:?}, but printed {done:?}"))),
    }
}

fn run_trial(means: Means, confinement: &Confinement, account: &Account, folder: &Path) -> Result<String, Unavailable> {
    let sandbox = prepare_with(means, confinement, account)?;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", TRIAL, "sh"]).arg(folder).stdin(Stdio::null());
    command.env_clear().envs(sandbox.props.temporary_folder().map(|folder| ("TMPDIR", folder)));
    let report = child::prepare(&mut command, account, false, sandbox.limits)?;
    let output = command.output().map_err(|error| {
        Unavailable(format!("it could not {}: {error}", report.failed_step().unwrap_or("run /bin/sh".into())))
    })?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
