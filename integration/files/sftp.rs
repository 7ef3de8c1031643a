//! OpenSSH's sftp and scp.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::{assert_denied, assert_secrets_kept, batch, furnish, records, rig, tool};
use crate::rig::{HOSTS, OPEN_CEILING, ROUTES, Start, random_bytes};

#[test]
fn everyday_work_gives_what_it_gives_straight_to_sshd() {
    let rig = rig();
    let data = random_bytes(1, (3 << 20) + 1);
    let lines = "mkdir d\ncd d\nput -fp data 'é b'\nrename 'é b' a\nln a hard\nln -s a soft\ncp a copy\nchmod 640 soft\n\
                 -chmod -h 600 soft\nchgrp 61100 copy\nget -p soft back\nput new grown\nreput data grown\n-get missing\n-rmdir .\n-mkdir ../d\n\
                 ls -1\nls -ln a\nls -l copy\nrm hard\npwd";
    let run = |route| {
        furnish(&rig);
        fs::write(rig.path("client/data"), &data).unwrap();
        fs::File::open(rig.path("client/data")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        let ran = batch(&rig, "roamer", route, lines).finish();
        assert!(fs::read(rig.path("client/back")).unwrap() == data && fs::read(rig.in_home("d/copy")).unwrap() == data);
        let status = fs::metadata(rig.in_home("d/a")).unwrap();
        assert_eq!((status.uid(), status.mode() & 0o777, status.mtime()), (61001, 0o640, 0));
        assert_eq!(fs::metadata(rig.in_home("d/copy")).unwrap().gid(), 61100);
        assert_eq!(fs::read(rig.in_home("d/grown")).unwrap()[4..], data[4..]);
        assert!(batch(&rig, "roamer", route, "df -h\ndf -i").finish().ok().contains("Avail"));
        // The time of day in a long listing may have moved on.
        let errors = ran.stderr.clone();
        (ran.ok().lines().filter(|line| !line.contains(':')).collect::<Vec<_>>().join("\n"), errors)
    };
    let direct = run("direct");
    for route in ROUTES {
        assert_eq!(run(route), direct, "{route}");
    }
}

#[test]
fn scp_copies_trees_and_expands_homes() {
    let rig = rig();
    for host in HOSTS {
        furnish(&rig);
        fs::create_dir_all(rig.path("client/tree/sub")).unwrap();
        (0..300).for_each(|n| fs::write(rig.path(&format!("client/tree/sub/{n}")), n.to_string()).unwrap());
        tool(&rig, "worker", "scp", &format!("-rp tree {host}:work/")).run().ok();
        tool(&rig, "worker", "scp", &format!("-r {host}:~deploy/work/tree back")).run().ok();
        tool(&rig, "worker", "scp", &format!("{host}:~/ro/f* .")).run().ok();
        tool(&rig, "worker", "diff", "-r tree back").run().ok();
        assert_eq!(rig.machine.read("client/file"), "open\n");
    }
}

#[test]
fn no_operation_gets_round_the_paths() {
    let rig = rig();
    for host in HOSTS {
        furnish(&rig);
        for line in [
            "get work/vault/key",
            "get work/app/../vault/./key",
            "get work/missing/../app/to-vault/key",
            "get work/app/to-vault/key",
            "get work/app/to-config",
            "get work/app/.env",
            "get to-outside",
            "cd work/vault",
            "df work/vault",
            "put new .ssh/authorized_keys",
            "put new dotfiles/ssh/authorized_keys",
            "put new work/app/dangling",
            "put new work/.env",
            "put new ro/file",
            "put new to-outside",
            "chmod 777 work/app/to-config",
            "chmod 777 ro/file",
            "mkdir ro/new",
            "rm ro/file",
            "rename work elsewhere",
            "rename .kube elsewhere",
            "rename dotfiles elsewhere",
            "rename ro/file moved",
            "rename work/app/code .ssh/authorized_keys",
            "rename -l work/app/code work/app/.env",
            "ln work/app/to-config hard",
            "ln ro/file hard",
            "ln -s .kube/config soft",
            "ln -s work .aws",
            "cp work/app/to-config copy",
            "cp work/app/code ro/file",
        ] {
            assert_denied(batch(&rig, "worker", host, line).finish(), &format!("{host}: {line}"));
        }
        assert!(batch(&rig, "worker", host, "get dotfiles/ssh/id").finish().stderr.contains("not found"));
        let listed = batch(&rig, "worker", host, "@ls -1a work\n@ls -1a work/app\n@ls -1a .kube").finish().ok();
        let names: Vec<_> = listed.lines().map(|line| line.rsplit('/').next().unwrap()).collect();
        let names: Vec<_> = names.into_iter().filter(|name| !matches!(*name, "." | "..")).collect();
        assert_eq!(names, ["app", "code", "dangling", "to-config", "to-vault"], "{host}");
        tool(&rig, "worker", "scp", &format!("-r {host}:. everything")).run();
        assert_eq!(rig.machine.read("client/everything/work/app/code"), "open\n");
        assert_secrets_kept(&rig);
    }
}

#[test]
fn a_listing_goes_on_past_a_batch_of_hidden_names() {
    let rig = rig();
    furnish(&rig);
    (0..1500).for_each(|n| fs::write(rig.in_home(&format!("ro/.env.{n}")), "").unwrap());
    (0..3).for_each(|n| fs::write(rig.in_home(&format!("ro/{n}")), "").unwrap());
    for host in HOSTS {
        assert_eq!(batch(&rig, "worker", host, "@cd ro\n@ls -1").finish().ok(), "0\n1\n2\nfile\n");
    }
}

#[test]
fn every_file_is_audited_with_its_size() {
    let rig = rig();
    for host in HOSTS {
        furnish(&rig);
        let lines = "put new a\nget ro/file\nrename a b\nrm b\n-get missing\n-get work/vault/key";
        batch(&rig, "worker", host, lines).finish().ok();
        let expected = ["write_file a 4", "read_file ro/file 5", "write_file a 4", "delete_path b 4"];
        assert_eq!(records(&rig, host, "file"), expected);
        assert_eq!(records(&rig, host, "blocked"), ["list_dir work/vault/key null"]);
    }
    rig.gatehouse().args(["audit", "verify"]).run().ok();
}

#[test]
fn a_changed_ceiling_soon_binds_the_reads_of_an_open_session() {
    let rig = rig();
    furnish(&rig);
    let mut session = tool(&rig, "free", "sftp", "-b - db1").start();
    session.send("get ro/file before\npwd\n");
    session.wait_for("Remote working directory");
    rig.write("agent/ceiling.toml", &format!("deny = ['~/ro']\n{OPEN_CEILING}"));
    crate::rig::until("a refused read", || {
        session.send("-get ro/file after\n");
        session.output().contains("not found").then_some(())
    });
    assert_eq!(rig.machine.read("client/before"), "open\n");
}

#[test]
fn the_ceiling_binds_even_a_session_that_is_open() {
    let rig = rig();
    furnish(&rig);
    let mut session = tool(&rig, "free", "sftp", "-b - db1").start();
    session.send("put new before\npwd\n");
    session.wait_for("Remote working directory");
    rig.write("agent/ceiling.toml", &OPEN_CEILING.replace("\"rw\"", "\"ro\""));
    session.send("put new after\n");
    assert_denied(session.finish(), "put");
    assert!(rig.in_home("before").exists() && !rig.in_home("after").exists());
    assert_eq!(records(&rig, "db1", "failed"), ["write_file after 0"]);

    let agent = rig.agent.as_ref().unwrap().id();
    for path in [
        format!("/proc/{agent}/environ"),
        "/proc/self/maps".into(),
        rig.path("agent/ceiling.toml").display().to_string(),
    ] {
        assert_ne!(batch(&rig, "free", "db1", &format!("get {path} got")).finish().status, 0, "{path}");
    }
}
