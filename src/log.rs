//! The log of both programs, on stderr. `GATEHOUSE_LOG` sets its level.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

/// russh warns of things that any stranger can cause.
const USUAL_LEVELS: &str = "info,russh=off";

pub fn start() {
    let levels = std::env::var("GATEHOUSE_LOG").unwrap_or_else(|_| USUAL_LEVELS.to_owned());
    // rmcp would log whole calls and results.
    let filter = EnvFilter::new(format!("{levels},rmcp=off"));
    let colour = std::io::stderr().is_terminal();
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(colour)
        .with_target(false)
        .init();
}
