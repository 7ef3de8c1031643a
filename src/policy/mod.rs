//! Policy, ceiling and request to a decision with reasons. No I/O.

mod bounds;
mod ceiling;
mod command;
mod confinement;
mod decide;
mod decision;
mod device;
mod environment;
mod examples;
mod explain;
mod file_tool;
mod invocations;
mod leeway;
mod matching;
mod named_paths;
mod offer;
mod path;
mod place;
mod plain;
mod request;
mod rule;
mod ruling;
mod settings;
mod shell_state;
#[cfg(test)]
mod tests;
mod tool;
mod transfer;
mod tunnel;
mod wildcard;

pub use ceiling::Ceiling;
pub use decide::{decide, paths_to_resolve};
pub use decision::*;
pub use device::{Applications, Device, GuiInput, Mac};
pub use examples::placeholder_home;
pub use explain::{Report, ReportedReason, explain};
pub use file_tool::Files;
pub use leeway::Leeway;
pub use offer::withheld;
pub use path::{Access, Grant, PathPattern};
pub use request::*;
pub use settings::*;
pub use shell_state::{STATE_BEGINS, STATE_ENDS};
pub use tool::*;
pub use transfer::rsync_arguments;
pub use tunnel::may_connect;
