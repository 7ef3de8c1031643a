//! Gatehouse: an SSH bastion for AI agents and the people who answer for them. ARCHITECTURE.md maps the modules.

pub mod agent;
pub mod policy;
pub mod shell;
pub mod text;
pub mod toml_file;
