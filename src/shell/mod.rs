//! Command text to the invocations that it would start, and their effects. No I/O.

mod reading;

pub use reading::*;
