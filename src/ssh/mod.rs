//! The SSH transport that the gateway and the agent share.

pub mod address;
pub mod channel;
pub mod keys;
mod lines;
pub mod link;
pub mod listener;
pub mod refusal;
pub mod server;
pub mod session;
pub mod settings;
pub mod socket;
mod strangers;
