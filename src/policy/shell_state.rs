//! How a `shell_run` is started, so that the shell reports its folder and variables before and after the command.
//!
//! Nothing trusts a report: what it says only becomes literal text in front of the next command, and is judged there.

use crate::shell::Dialect;

/// Each report stands on stderr between these. It holds the output of `pwd`, `export -p` and `set`, with NULs between.
pub const STATE_BEGINS: &[u8] = b"\0gatehouse-state\0";
pub const STATE_ENDS: &[u8] = b"\0gatehouse-end\0";

/// Only builtins, so that it needs no subprocess.
const REPORT: &str = r#"{ \set +eux; \printf "\0gatehouse-state\0"; \pwd; \printf "\0"; \export -p; \printf "\0"; \set; \printf "\0gatehouse-end\0"; } >&2 2>/dev/null"#;

/// None for a dialect in which no report is made.
pub(super) fn reporting(command: &str, dialect: Dialect) -> Option<Vec<String>> {
    let shell = match dialect {
        Dialect::Bash => "bash",
        Dialect::Sh => "sh",
        Dialect::Powershell | Dialect::Cmd => return None,
    };
    // The redirections change nothing, but have the shell restore stderr after an `exec 2>FILE` in the command.
    let script = format!(r#"{REPORT}; trap '{REPORT}' EXIT; eval "set --; $1" 8>&2 2>&8 8>&-"#);
    Some([shell, "-c", &script, shell, command].map(str::to_owned).into())
}
