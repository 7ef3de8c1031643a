//! Policy, ceiling and request to a decision with reasons. No I/O.

mod decision;
mod request;

pub use decision::*;
pub use request::*;
