//! Which tools a caller is offered: those that its limits and its policy leave some use for.

use super::rule::Mode;
use super::{Access, CallerLimits, Gui, Layer, Level, Policy, Reason, ShellAccess, Tool, Verdict};

/// Why no call of this tool could be allowed, if that is so.
pub fn withheld(policy: &Policy, caller: &CallerLimits, tool: Tool) -> Option<Reason> {
    let unusable = || {
        let setting = ruled_out_by(policy, tool)?;
        Some(Reason::new(Verdict::Deny, Layer::Policy, setting, format!("`{tool}` is not offered")))
    };
    exclusion(policy, caller, tool)
        .or_else(unusable)
        .or_else(|| builds_on(tool).iter().find_map(|base| withheld(policy, caller, *base)))
}

/// The scope or the list that switches this very tool off.
pub(super) fn exclusion(policy: &Policy, caller: &CallerLimits, tool: Tool) -> Option<Reason> {
    // A call in any scope can be held, and waiting for it reaches no host.
    let (layer, rule, text) = if tool != Tool::ApprovalWait && !caller.scopes.contains(&tool.scope()) {
        (Layer::Connection, "scopes", format!("`{tool}` needs the scope `{}`, which this caller lacks", tool.scope()))
    } else if caller.excluded_tools.contains(&tool) {
        (Layer::Connection, "excluded_tools", format!("`{tool}` is switched off for this caller"))
    } else if policy.excluded_tools.contains(&tool) {
        (Layer::Policy, "excluded_tools", format!("`{tool}` is switched off"))
    } else {
        return None;
    };
    Some(Reason::new(Verdict::Deny, layer, rule, text))
}

/// The tools without which this one does nothing.
fn builds_on(tool: Tool) -> &'static [Tool] {
    use Tool::*;
    match tool {
        ExecMany | ShellOpen | JobStart | JobOutput => &[Exec],
        ShellRun | ShellClose => &[ShellOpen],
        JobStatus | JobKill => &[JobStart],
        TerminalSend | TerminalRead | TerminalClose => &[TerminalOpen],
        TunnelHttp | TunnelClose => &[TunnelOpen],
        CopyBetweenHosts => &[ReadFile, WriteFile],
        TransferStart => &[CopyBetweenHosts],
        TransferStatus => &[TransferStart],
        _ => &[],
    }
}

/// The setting that denies every call of the tool.
fn ruled_out_by(policy: &Policy, tool: Tool) -> Option<&'static str> {
    use Tool::*;
    let is_readonly = policy.level == Level::Readonly;
    let on_write = if is_readonly { Verdict::Deny } else { Verdict::Allow };
    match tool {
        Exec | TerminalOpen if policy.shell == ShellAccess::Off => Some("shell = \"off\""),
        ShellOpen | TerminalOpen if policy.commands.mode == Mode::Allowlist => Some("commands.mode = \"allowlist\""),
        TerminalOpen if policy.commands.opaque_verdict(on_write) == Verdict::Deny => Some("commands.opaque"),
        ReadFile | ListDir if policy.files.is_empty() => Some("files"),
        WriteFile | DeletePath | GuiAct | WakeNode | WakeDevice if is_readonly => Some("level = \"readonly\""),
        WriteFile | DeletePath if policy.files.iter().all(|grant| grant.access != Access::Rw) => Some("files"),
        TunnelOpen if policy.tunnel_targets.is_empty() => Some("tunnel_targets"),
        GuiObserve if policy.gui == Gui::Off => Some("gui"),
        GuiAct if policy.gui != Gui::Act => Some("gui"),
        _ => None,
    }
}
