//! Gatehouse: an SSH bastion for AI agents and the people who answer for them. ARCHITECTURE.md maps the modules.

pub mod agent;
#[cfg(feature = "gateway")]
pub mod approval;
#[cfg(feature = "gateway")]
pub mod cli;
#[cfg(feature = "gateway")]
pub mod content;
#[cfg(feature = "gateway")]
pub mod directory;
#[cfg(feature = "gateway")]
pub mod front;
#[cfg(feature = "gateway")]
pub mod gate;
pub mod judge;
pub mod log;
pub mod policy;
pub mod sftp;
pub mod shell;
pub mod ssh;
#[cfg(feature = "gateway")]
pub mod store;
#[cfg(feature = "gateway")]
pub mod target;
pub mod text;
pub mod toml_file;
