//! The file tools that are commands: `scp -O`, rsync and git.

use std::fs;

use super::{CONFIG, SECRET, assert_denied, assert_secrets_kept, furnish, records, rig, tool};
use crate::rig::{HOSTS, Rig, Setup, Start, random_bytes};

#[test]
fn old_scp_copies_exactly_and_audits_each_file() {
    let rig = rig();
    let data = random_bytes(2, (2 << 20) + 1);
    for host in HOSTS {
        furnish(&rig);
        fs::create_dir_all(rig.path("client/tree/sub")).unwrap();
        fs::write(rig.path("client/tree/sub/é b"), &data).unwrap();
        fs::write(rig.path("client/empty"), "").unwrap();
        for arguments in
            ["-rp tree empty HOST:work/app", "new HOST:renamed", "-rp HOST:work/app/tree back", "HOST:ro/f* ."]
        {
            tool(&rig, "roamer", "scp", &format!("-O {}", arguments.replace("HOST", host))).run().ok();
        }
        tool(&rig, "roamer", "diff", "-r tree back").run().ok();
        let missing = tool(&rig, "roamer", "scp", &format!("-O {host}:missing .")).run();
        assert!(missing.status == 1 && missing.stderr.contains("No such file"), "{}", missing.stderr);
        let expected = [
            "write_file work/app/tree/sub/é b 2097153",
            "write_file work/app/empty 0",
            "write_file renamed 4",
            "read_file work/app/tree/sub/é b 2097153",
            "read_file ro/file 5",
        ];
        assert_eq!(records(&rig, host, "file"), expected);
    }
}

#[test]
fn old_scp_leaves_out_denied_names_and_links_to_them() {
    let rig = rig();
    for host in HOSTS {
        furnish(&rig);
        fs::remove_file(rig.in_home("work/app/to-vault")).unwrap();
        tool(&rig, "roamer", "scp", &format!("-Or {host}:work/app .")).run();
        assert_eq!(rig.machine.read("client/app/code"), "open\n");
        tool(&rig, "roamer", "scp", &format!("-O {host}:work/*/to-c* {host}:work/app/to-c* .")).run();

        for name in [".env", "dangling", "to-config"] {
            fs::write(rig.path("client").join(name), "planted").unwrap();
            assert_denied(tool(&rig, "roamer", "scp", &format!("-Op {name} new {host}:work/app/")).run(), name);
            fs::remove_file(rig.in_home("work/app/new")).unwrap();
        }
        assert_secrets_kept(&rig);
    }
}

#[test]
fn a_header_cannot_pass_for_data() {
    let rig = rig();
    let hidden = "C0644 4 .env\nkey\n\0";
    for host in HOSTS {
        furnish(&rig);
        // The sink cannot open a folder as a file, so it expects no data. And it cuts a long line short.
        fs::create_dir(rig.in_home("work/app/folder")).unwrap();
        let unopenable = format!("C0644 {} folder\n{hidden}", hidden.len());
        for input in [unopenable, format!("\x01{}{hidden}", "x".repeat(2046)), format!("C0644 1 ../x\n{hidden}")] {
            rig.ssh("roamer", host, "scp -t work/app").feed(input).finish();
        }
        // A client need not wait for the answers.
        rig.ssh("roamer", host, "scp -t work/app").feed("C0644 2 eager\nhi\0").finish().ok();
        assert_eq!(fs::read_to_string(rig.in_home("work/app/eager")).unwrap(), "hi");
        assert_secrets_kept(&rig);
    }
}

#[test]
fn a_link_in_a_transfers_path_is_followed_before_the_decision() {
    let rig = rig();
    for host in HOSTS {
        furnish(&rig);
        for (program, arguments) in [
            ("scp", "-O HOST:work/app/to-config ."),
            ("scp", "-O HOST:to-outside ."),
            ("scp", "-O new HOST:work/app/dangling"),
            ("scp", "-O new HOST:dotfiles/ssh/authorized_keys"),
            ("rsync", "-r HOST:work/app/to-vault/ got"),
            ("rsync", "-rs HOST:work/app/to-vault/ got"),
            ("rsync", "new HOST:work/app/to-vault/key"),
            ("rsync", "-s new HOST:dotfiles/ssh/authorized_keys"),
            ("rsync", "-rs --delete ./ HOST:ro/"),
            ("rsync", "--remove-source-files HOST:ro/file ."),
            ("git", "clone HOST:work/app/to-vault"),
        ] {
            let arguments = arguments.replace("HOST", host);
            assert_denied(tool(&rig, "worker", program, &arguments).run(), &format!("{program} {arguments}"));
        }
        assert_secrets_kept(&rig);
    }
}

#[test]
fn rsync_works_within_the_paths() {
    let rig = rig();
    for host in HOSTS {
        furnish(&rig);
        let run = |program, arguments: &str| tool(&rig, "worker", program, &arguments.replace("HOST", host)).run().ok();
        run("rsync", "-as new 'HOST:work/app/a b'");
        run("rsync", "-as 'HOST:work/app/a b' back");
        assert_eq!(rig.machine.read("client/back"), "new\n");
    }
}

#[test]
fn by_default_no_secret_leaves_unasked() {
    let rig = rig();
    for host in HOSTS {
        furnish(&rig);
        fs::write(rig.in_home("work/vault/key"), "not among the usual secrets").unwrap();
        fs::remove_file(rig.in_home("to-outside")).unwrap();
        let commands = [
            "grep -r . ~",
            "tar cf - ~",
            "cat ~/.ss*/*",
            "cat ~/.k*/c*",
            "find ~ -type f | xargs cat",
            "cp .ssh/id /dev/stdout",
        ];
        let commands = commands.map(|command| rig.ssh("claude", host, command));
        let copies = [("rsync", "-a"), ("rsync", "-aL"), ("rsync", "-as"), ("scp", "-Or"), ("scp", "-r")];
        let copies =
            copies.map(|(program, options)| tool(&rig, "claude", program, &format!("{options} {host}:. got{options}")));
        for mut command in commands.into_iter().chain(copies) {
            let process = command.start();
            // It ends, or it is held and never runs.
            crate::rig::until("an end or a hold", || {
                (process.has_ended() || process.output().contains("held as")).then_some(())
            });
            assert!(!process.output().contains(SECRET), "{command:?}");
        }
        assert_eq!(tool(&rig, "claude", "grep", &format!("-rl {SECRET} .")).run().stdout, "");
    }
    assert_eq!(rig.machine.read("client/got-a/work/app/code"), "open\n");
}

#[test]
fn without_sftp_a_transfer_runs_only_where_no_path_is_restricted() {
    let mut rig = Rig::with(Setup { config: CONFIG, ..Setup::default() });
    rig.write("sshd_config", &rig.machine.read("sshd_config").replace("Subsystem sftp internal-sftp", ""));
    rig.start_sshd();
    furnish(&rig);
    tool(&rig, "free", "scp", "-O new web1:").run().ok();
    assert!(rig.in_home("new").exists());
    assert!(tool(&rig, "worker", "scp", "-O web1:new got").run().stderr.contains("checked over SFTP"));
    assert!(tool(&rig, "worker", "scp", "web1:new got").run().stderr.contains("no SFTP subsystem"));
}
