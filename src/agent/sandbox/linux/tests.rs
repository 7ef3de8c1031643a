//! The sandbox against real programs.

#[test]
fn the_probe_passes() {
    super::probe().unwrap();
}
