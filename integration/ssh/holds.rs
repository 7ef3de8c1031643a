//! Held requests on a connection that goes on being used.

use super::*;

#[test]
fn twenty_held_commands_block_no_neighbour_and_only_one_whose_caller_stayed_runs() {
    let rig = Rig::new();
    let sent = random_bytes(6, 16 << 20);
    for route in ["web1", "jump-db1"] {
        let shared = Shared::open(&rig, "claude", route, &["-o", "RekeyLimit=1M"]);
        let large = shared.ssh("touch large; sha256sum").feed(sent.clone());
        let small = Vec::from_iter((1..20).map(|number| shared.ssh(&format!("touch left-{number}")).feed("")));
        let mut ids = Vec::from_iter(small.iter().map(Process::held));
        ids.push(large.held());
        // Enough output for several rekeys during the hold.
        assert_eq!(shared.ssh("head -c 4M /dev/zero").run().ok().len(), 4 << 20);

        drop(small);
        // The master has passed on the closes by the time that it has opened another session.
        shared.ssh("true").run().ok();
        assert!(!rig.in_home("large").exists());
        rig.approve(&ids.join(" "));
        assert_eq!(large.finish().ok(), sha256(&sent));
        std::fs::remove_file(rig.in_home("large")).unwrap();
    }
    assert!((1..20).all(|number| !rig.in_home(&format!("left-{number}")).exists()));
    assert_eq!(rig.events().iter().filter(|event| *event == "allowed").count(), 6);
}
