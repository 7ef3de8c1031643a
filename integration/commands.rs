//! Allowed, confirmed and denied commands, on both kinds of host.

use crate::rig::*;

#[test]
fn a_command_runs_as_the_account_with_its_streams_and_status() {
    let rig = Rig::new();
    for route in ROUTES {
        let ran = rig.run("free", route, "id -un; id -Gn; pwd; echo trouble >&2; exit 7");
        let expected = format!("deploy\ndeploy crew\n{}\n", rig.machine.home("deploy").display());
        assert_eq!((ran.status, ran.stdout, ran.stderr), (7, expected, "trouble\n".to_owned()), "{route}");
    }
    let audit = rig.audit();
    assert_eq!(audit.len(), 2 * ROUTES.len());
    for pair in audit.chunks(2) {
        assert!(pair[0]["event"] == "allowed" && pair[0]["caller"] == "free" && pair[0]["account"] == "deploy");
        assert!(pair[1]["event"] == "finished" && pair[1]["run"] == pair[0]["seq"] && pair[1]["status"] == 7);
    }
}

#[test]
fn bytes_arrive_exactly_in_both_directions() {
    let rig = Rig::new();
    for host in HOSTS {
        for length in [0, 1, 32_769, (2 << 20) + 1, 9 << 20] {
            let sent = random_bytes(length as u64, length);
            let ran = rig.ssh("free", host, "cat").feed(sent.clone()).finish();
            assert!(ran.status == 0 && ran.bytes == sent, "{host}, {length} bytes: {}", ran.stderr);
        }
    }
}

#[test]
fn a_command_that_a_signal_ends_is_reported_as_that() {
    let rig = Rig::new();
    for host in HOSTS {
        let ran = rig.client("ssh", "free").args(["-v", host, "confirm=true kill -TERM $$"]).run();
        assert!(ran.status == 255 && ran.stderr.contains("exit-signal"), "{host}: {}", ran.stderr);
        assert_eq!(rig.audit().last().unwrap()["signal"], "TERM");
    }
}

#[test]
fn another_account_needs_both_the_host_and_the_caller_to_list_it() {
    let rig = Rig::new();
    for host in HOSTS {
        let run = |caller, account| rig.run(caller, &format!("{account}+{host}@console"), "id -un");
        assert_eq!(run("free", "app").ok(), "app\n");
        run("claude", "app").refused(77, "may not be `app`");
        run("free", "root").refused(77, "may not be `root`");
    }
}

#[test]
fn a_command_is_judged_as_the_login_shell_would_read_it() {
    let rig = Rig::with_config(
        "[clients.reader]\nowner = 'alice'\nkeys = ['{key:reader}']\naccounts = ['plain']\npolicy = 'observe'",
    );
    // bash gives `touch made` to echo as arguments, but dash starts it.
    rig.run("reader", "web1", "echo &>/dev/null touch made").ok();
    rig.run("reader", "plain+web1@console", "echo &>/dev/null touch made").refused(77, "denied");
    assert!(!rig.machine.home("plain").join("made").exists() && !rig.in_home("made").exists());
}

#[test]
fn a_denied_program_is_found_however_it_is_wrapped() {
    let rig = Rig::with_config(
        r#"
        [clients.ruled]
        owner = "alice"
        keys = ["{key:ruled}"]
        policy = "ruled"
        [policies.ruled]
        level = "full"
        commands.rules = [{ match = "touch *", action = "deny", why = "Nothing is touched here." }]
        "#,
    );
    let encoded = "pwsh -EncodedCommand dABvAHUAYwBoACAAbQBhAGQAZQA=";
    for host in HOSTS {
        for command in [
            "touch made",
            "echo $(touch made)",
            "echo `touch made`",
            "sudo touch made",
            "bash -c 'touch made'",
            encoded,
        ] {
            let said =
                rig.run("ruled", host, &format!("confirm=true {command}")).refused(77, "Nothing is touched here");
            assert!(said.lines().all(|line| line.starts_with("gatehouse: ")), "{said}");
        }
        rig.client("ssh", "ruled")
            .arg(host)
            .feed("echo first\ntouch made\n")
            .finish()
            .refused(77, "Nothing is touched");
    }
    assert!(!rig.in_home("made").exists());
    assert!(rig.events().iter().all(|event| event == "blocked"));
}

#[test]
fn a_risky_or_unreadable_command_needs_confirm_even_under_full() {
    let rig = Rig::new();
    for host in HOSTS {
        rig.run("free", host, "mkdir -p scratch/inner").ok();
        rig.run("free", host, "rm -r scratch").refused(76, "confirm=true rm -r scratch");
        assert!(rig.in_home("scratch").exists());
        rig.run("free", host, "confirm=true rm -r scratch").ok();
        assert!(!rig.in_home("scratch").exists());
        rig.run("free", host, "$(cat /dev/null) true").refused(76, "needs confirm");
    }
}

#[test]
fn a_script_on_stdin_is_judged_whole_before_any_of_it_runs() {
    let rig = Rig::new();
    for host in HOSTS {
        for command in [&[][..], &["bash -s"]] {
            let ran = rig
                .client("ssh", "claude")
                .arg(host)
                .args(command)
                .feed("for n in 1 2; do echo $n; done\nexit 3\n")
                .finish();
            assert_eq!((ran.status, ran.stdout.as_str()), (3, "1\n2\n"), "{host} {command:?}: {}", ran.stderr);
        }
        rig.ssh("free", host, "bash").feed("touch early\nrm -r nothing-here\n").finish().refused(76, "needs confirm");
        assert!(!rig.in_home("early").exists());
    }
    assert_eq!(rig.audit()[0]["script"], "for n in 1 2; do echo $n; done\nexit 3\n");
}

#[test]
fn a_script_that_does_not_end_is_opaque_and_what_it_shows_still_counts() {
    let rig = Rig::new();
    let mut harmless = rig.ssh("free", "web1", "bash").start();
    harmless.send("touch early\n");
    let mut secret = rig.ssh("claude", "db1", "bash").start();
    secret.send("cat /etc/shadow\necho");
    harmless.wait_for("needs confirm");
    secret.wait_for("denied");
    assert_eq!((harmless.finish().status, secret.finish().status), (76, 77));
    assert!(!rig.in_home("early").exists());
}

#[test]
fn a_host_out_of_reach_looks_like_one_that_does_not_exist() {
    let rig = Rig::with_config("[clients.narrow]\nowner = 'alice'\nkeys = ['{key:narrow}']\nhosts = ['db*']");
    for prefix in ["", "app+"] {
        let [hidden, absent] = ["web1", "web9"].map(|host| {
            rig.run("narrow", &format!("{prefix}{host}@console"), "uptime").refused(77, "no host").replace(host, "HOST")
        });
        assert_eq!(hidden, absent);
    }
    assert!(!rig.run("narrow", "console", "hosts").ok().contains("web1"));
    rig.run("bob", "web1", "uptime").refused(77, "`policy`");
}

#[test]
fn only_a_known_key_logs_in_and_a_reload_reaches_open_connections() {
    let rig = Rig::new();
    rig.machine.key("stranger");
    rig.run("stranger", "web1", "true").refused(255, "Permission denied");
    let shared = |command: &str| {
        let mut ssh = rig.client("ssh", "free");
        ssh.arg("-S").arg(rig.path("mux")).args(command.split(' '));
        ssh
    };
    let _master = shared("-MN web1").start();
    until("the ControlMaster", || rig.path("mux").exists().then_some(()));
    shared("web1 true").run().ok();
    rig.reconfigure(|config| config + "nonsense = 1\n");
    shared("web1 true").run().ok();
    rig.reconfigure(|config| {
        config.replace("nonsense = 1\n", "").replace(&rig.machine.key("free"), &rig.machine.key("new"))
    });
    assert_ne!(shared("web1 touch made").run().status, 0);
    assert!(!rig.in_home("made").exists());
}

#[test]
fn nothing_runs_unless_its_record_is_written() {
    let rig = Rig::new();
    let database = rusqlite::Connection::open(rig.path("gateway/gatehouse.db")).unwrap();
    database
        .execute_batch("CREATE TRIGGER full BEFORE INSERT ON audit BEGIN SELECT RAISE(ABORT, 'disk full'); END")
        .unwrap();
    for host in HOSTS {
        rig.run("free", host, "touch made").refused(69, "could not be recorded");
    }
    assert!(!rig.in_home("made").exists());
    database.execute_batch("DROP TRIGGER full").unwrap();
    rig.run("free", "web1", "touch made").ok();
}

#[test]
fn a_command_that_is_not_text_or_is_too_long_is_refused_by_name() {
    use std::os::unix::ffi::OsStrExt;
    let rig = Rig::new();
    rig.client("ssh", "free").arg("web1").arg(std::ffi::OsStr::from_bytes(b"echo \xff")).run().refused(77, "UTF-8");
    let word = "a".repeat(70_000);
    rig.client("ssh", "free").args(["web1", "echo", &word, &word]).run().refused(77, "128 KiB");
    assert_eq!(rig.client("ssh", "free").args(["db1", "echo", &word]).run().ok().trim(), word);
    assert_eq!(rig.events(), ["blocked", "blocked", "allowed", "finished"]);
}
