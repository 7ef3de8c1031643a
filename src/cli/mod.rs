//! Arguments, wiring and output.

pub mod check;
