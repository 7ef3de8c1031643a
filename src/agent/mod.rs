//! The program on the host: ceiling, processes, sandbox and files.

pub mod account;
mod child;
pub mod process;
pub mod sandbox;
mod sys;
