//! Gatehouse: an SSH bastion for AI agents and the people who answer for them. ARCHITECTURE.md maps the modules.

pub mod agent;
#[cfg(feature = "gateway")]
pub mod cli;
pub mod judge;
pub mod policy;
pub mod shell;
pub mod text;
pub mod toml_file;
