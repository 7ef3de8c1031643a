//! Under `supervised`, one approval covers one transfer to one destination.

use std::fs;

use super::{batch, furnish, rig, tool};
use crate::rig::{HOSTS, Start};

#[test]
fn one_approval_covers_a_whole_transfer() {
    let rig = rig();
    for host in HOSTS {
        for (program, options) in [("scp", "-rp"), ("scp", "-Or"), ("rsync", "-r"), ("rsync", "-rs")] {
            furnish(&rig);
            fs::create_dir_all(rig.path("client/tree/sub")).unwrap();
            ["tree/a", "tree/sub/b"].iter().for_each(|name| fs::write(rig.path("client").join(name), name).unwrap());
            let copy = tool(&rig, "claude", program, &format!("{options} tree new {host}:ro/")).start();
            let id = copy.held();
            assert!(!rig.in_home("ro/tree").exists() && !rig.in_home("ro/new").exists());
            assert!(rig.run("alice", "console", &format!("show {id}")).ok().contains("deploy/ro"));
            rig.approve(&id);
            let ran = copy.finish();
            assert_eq!(ran.stderr.matches("held as request").count(), 1, "{}", ran.stderr);
            ran.ok();
            assert_eq!(fs::read_to_string(rig.in_home("ro/tree/sub/b")).unwrap(), "tree/sub/b");
            assert!(rig.in_home("ro/new").exists());
        }
    }
}

#[test]
fn an_approval_covers_no_other_destination_and_no_deletion() {
    let rig = rig();
    for host in HOSTS {
        for (second, untouched) in
            [("put new work/other", "work/other"), ("put new ro/beside", "ro/beside"), ("rm ro/first", "")]
        {
            furnish(&rig);
            let session = batch(&rig, "claude", host, &format!("get ro/file\nput new ro/first\n{second}"));
            rig.approve(&session.held());
            let id = session.wait_for_nth("held as request ", 2).split(' ').next().unwrap().to_owned();
            rig.run("alice", "console", &format!("reject {id}")).ok();
            let ran = session.finish();
            assert!(ran.status != 0 && ran.stderr.contains("was rejected"), "{}", ran.stderr);
            assert!(rig.in_home("ro/first").exists() && (untouched.is_empty() || !rig.in_home(untouched).exists()));
        }
    }
}
