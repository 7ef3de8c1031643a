//! The log of both programs, on stderr. `GATEHOUSE_LOG` sets its level, and `GATEHOUSE_LOG_FORMAT` its form.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

/// russh warns of things that any stranger can cause.
const USUAL_LEVELS: &str = "info,russh=off";

pub fn start() {
    let levels = std::env::var("GATEHOUSE_LOG").unwrap_or_else(|_| USUAL_LEVELS.to_owned());
    // rmcp would log whole calls and results.
    let filter = EnvFilter::new(format!("{levels},rmcp=off"));
    // A log that cannot be written, as on a full disk, would otherwise be reported by a panic.
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).log_internal_errors(false);
    if std::env::var("GATEHOUSE_LOG_FORMAT").is_ok_and(|format| format == "json") {
        log.json().flatten_event(true).with_current_span(false).with_span_list(false).init();
    } else {
        log.with_ansi(std::io::stderr().is_terminal()).with_target(false).init();
    }
}
