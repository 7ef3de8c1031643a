//! The audit records of rsync and git.

use std::fs;

use super::{furnish, records, rig, tool};
use crate::rig::{HOSTS, Rig, Start, random_bytes};

/// Runs rsync, and gives its output and the `file` records that it added, sorted.
fn rsync(rig: &Rig, host: &str, arguments: &str) -> (String, Vec<String>) {
    let before = records(rig, host, "file").len();
    let ran = tool(rig, "roamer", "rsync", &arguments.replace("HOST", host)).run();
    assert_eq!((ran.status, ran.stderr.as_str()), (0, ""), "{host}: {arguments}");
    let mut added = records(rig, host, "file").split_off(before);
    added.sort();
    (ran.stdout, added)
}

#[test]
fn rsync_audits_each_file_and_prints_nothing_more() {
    let rig = rig();
    let odd = "é|\n2027 \\#012";
    for host in HOSTS {
        furnish(&rig);
        fs::create_dir_all(rig.path("client/tree/sub")).unwrap();
        fs::write(rig.path("client/tree/sub").join(odd), "odd").unwrap();
        fs::write(rig.path("client/tree/a"), "12345").unwrap();
        std::os::unix::fs::symlink("work", rig.in_home("via")).unwrap();
        let check = |arguments: &str, expected: &[&str]| {
            let expected = expected.iter().map(|record| record.replace("ODD", odd)).collect();
            assert_eq!(rsync(&rig, host, arguments), (String::new(), expected), "{host}: {arguments}");
        };
        check("-rn tree/ HOST:via/t", &[]);
        check(
            "-r tree/ HOST:via/t",
            &["write_file work/t 0", "write_file work/t/a 5", "write_file work/t/sub 0", "write_file work/t/sub/ODD 3"],
        );
        check("-s new HOST:work/t/renamed", &["write_file work/t/renamed 4"]);
        check("new tree/a HOST:work/made", &["write_file work/made/a 5", "write_file work/made/new 4"]);
        check("-q -M--log-file=own -M--log-file-format=%n new HOST:work/t", &["write_file work/t/new 4"]);
        check(
            "-rs --size-only --delete tree/ HOST:work/t/",
            &["delete_path work/t/new null", "delete_path work/t/renamed null"],
        );
        let both = ["read_file work/t/a 5", "read_file work/t/sub/ODD 3"];
        check("-r HOST:via/t back", &both);
        check("-rs HOST:work/t/* globbed", &both);
        check(&format!("-rR HOST:{}/./t relative", rig.in_home("work").display()), &both);
        // One of the two is there already, and is removed without being sent.
        fs::remove_file(rig.path("client/back/t/a")).unwrap();
        check(
            "-r --size-only --remove-source-files HOST:work/t back",
            &["delete_path work/t/a 5", "delete_path work/t/sub/ODD null", "read_file work/t/a 5"],
        );
        assert_eq!(rsync(&rig, host, "-i new HOST:work/t/").0, "<f+++++++++ new\n");
        let asked = rsync(&rig, host, "--info=remove --remove-source-files HOST:work/t/new gone");
        assert_eq!(asked.0, "sender removed new\n");

        let missing = tool(&rig, "roamer", "rsync", &format!("{host}:work/missing .")).run();
        assert_eq!((missing.status, missing.stderr.matches("link_stat").count()), (23, 1), "{}", missing.stderr);
        assert_eq!(records(&rig, host, "failed"), [""; 0]);
        rig.ssh("roamer", host, "rsync --server -r . work/t/").feed("").finish();
        assert_eq!(records(&rig, host, "failed"), ["write_file work/t 0"]);
    }
}

#[test]
fn a_log_of_many_windows_loses_no_file() {
    const FILES: usize = 1500;
    let rig = rig();
    let folder = vec!["f".repeat(200); 8].join("/");
    for host in HOSTS {
        furnish(&rig);
        fs::create_dir_all(rig.path("client/tree").join(&folder)).unwrap();
        for number in 0..FILES {
            fs::write(rig.path(&format!("client/tree/{folder}/{number}")), "x").unwrap();
        }
        let count = |arguments| rsync(&rig, host, arguments).1.iter().filter(|record| record.ends_with(" 1")).count();
        assert_eq!(count("-r tree HOST:work/"), FILES);
        assert_eq!(count("-r --remove-source-files HOST:work/tree back"), 2 * FILES);
    }
}

#[test]
fn git_audits_the_repository_with_the_bytes_moved() {
    let rig = rig();
    for host in HOSTS {
        furnish(&rig);
        let git = |arguments: &str| tool(&rig, "worker", "git", &arguments.replace("HOST", host)).run().ok();
        git(&format!("init -q --bare -b main {}", rig.in_home("repo.git").display()));
        rig.machine.give(&rig.in_home("repo.git"), "deploy");
        git("init -q -b main mine");
        fs::write(rig.path("client/mine/data"), random_bytes(3, 100_000)).unwrap();
        git("-C mine add data");
        git("-C mine -c user.name=a -c user.email=a@example.com commit -q -m first");
        git("-C mine push -q HOST:repo.git main");
        git("clone -q HOST:repo.git theirs");
        assert_eq!(git("-C theirs log --format=%s"), "first\n");
        let records = records(&rig, host, "file");
        let (files, sizes): (Vec<_>, Vec<_>) = records.iter().map(|record| record.rsplit_once(' ').unwrap()).unzip();
        assert_eq!(files, ["write_file repo.git", "read_file repo.git"]);
        assert!(sizes.iter().all(|size| (100_000..110_000).contains(&size.parse::<u32>().unwrap())), "{sizes:?}");
    }
}
