//! Policy, ceiling and request to a decision with reasons. No I/O.

mod ceiling;
mod decision;
pub mod path;
mod request;
pub mod rule;
mod settings;
mod tool;
pub mod tunnel;
pub mod wildcard;

pub use ceiling::Ceiling;
pub use decision::*;
pub use path::{Access, Grant, PathPattern};
pub use request::*;
pub use settings::*;
pub use tool::*;
pub use tunnel::may_connect;
