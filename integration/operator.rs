//! The operator's commands.

use crate::rig::*;

#[test]
fn host_add_pins_the_key_tests_the_login_and_reaches_the_running_gateway() {
    let rig = Rig::with_config("# The operator's own note.");
    let add = |name: &str| {
        let mut command = rig.gatehouse();
        command.args([
            "host",
            "add",
            name,
            "--user",
            "app",
            "--address",
            &format!("{}:{SSHD_PORT}", rig.machine.address),
        ]);
        command
    };
    let before = rig.machine.read("gateway/gatehouse.toml");
    assert_eq!(add("web2").feed("n\n").finish().status, 1);
    assert_eq!(rig.machine.read("gateway/gatehouse.toml"), before);

    let printed = add("web2").feed("y\n").finish().ok();
    let listed = std::process::Command::new("ssh-keygen").arg("-lf").arg(rig.machine.key_path("sshd")).run().ok();
    assert!(
        printed.contains(listed.split(' ').nth(1).unwrap()) && printed.contains("login to web2 works"),
        "{printed}"
    );
    assert!(rig.machine.read("gateway/gatehouse.toml").starts_with(before.trim_end()));
    assert_eq!(rig.run("claude", "web2@console", "id -un").ok(), "app\n");
    assert!(add("web2").arg("--yes").run().stderr.contains("already"));

    rig.write("authorized_keys", "");
    let ran = add("web3").arg("--yes").run();
    assert!(ran.status == 69 && ran.stderr.contains("host test web3"), "{}", ran.stderr);
    rig.write("authorized_keys", ran.stdout.lines().find(|line| line.starts_with("restrict")).unwrap());
    rig.gatehouse().args(["host", "test", "web3"]).run().ok();
}

#[test]
fn people_and_clients_are_added_and_a_mistake_changes_nothing() {
    let rig = Rig::with_config("# The operator's own note.");
    let (carol, helper) = (rig.machine.key("carol"), rig.machine.key("helper"));
    rig.gatehouse()
        .args(["person", "add", "carol", "--role", "admin", "--key"])
        .arg(rig.path("keys/carol.pub"))
        .run()
        .ok();
    let before = rig.machine.read("gateway/gatehouse.toml");
    let add = |owner, key: &str| {
        rig.gatehouse().args(["client", "add", "helper", "--hosts", "db*", "--owner", owner, "--key", key]).run()
    };
    add("carl", &helper).refused(1, "not among [people]");
    add("carol", &carol).refused(1, "key is in use");
    add("carol", rig.machine.key_path("helper").to_str().unwrap()).refused(1, "private key");
    assert_eq!(rig.machine.read("gateway/gatehouse.toml"), before);
    add("carol", &helper).ok();
    let after = rig.machine.read("gateway/gatehouse.toml");
    assert!(after.contains("# The operator's own note.") && after.contains("[clients.helper]"), "{after}");
    assert_eq!(rig.run("helper", "db1", "id -un").ok(), "deploy\n");
    rig.run("carol", "console", "audit --client helper").ok();
    rig.gatehouse().args(["totp", "helper"]).run().refused(1, "not among [people]");
}

#[test]
fn a_wrong_configuration_is_named_and_nothing_starts_but_one_saved_on_windows_works() {
    let mut rig = Rig::new();
    rig.gateway = None;
    let good = rig.machine.read("gateway/gatehouse.toml");
    rig.write("gateway/gatehouse.toml", &good.replace("agent_listen", "agents_listen"));
    rig.gatehouse().arg("serve").run().refused(1, "gatehouse.toml, line 2: unknown key `agents_listen`");
    rig.write("gateway/gatehouse.toml", &format!("\u{feff}{}", good.replace('\n', " \r\n")));
    rig.start_gateway();
    rig.gatehouse().args(["person", "add", "carol", "--key", &rig.machine.key("carol")]).run().ok();
    rig.run("free", "web1", "true").ok();
}

#[test]
fn the_audit_log_is_filtered_safe_to_print_and_verified() {
    let rig = Rig::new();
    rig.run("free", "web1", "echo '\x1b[2J'").ok();
    rig.run("claude", "db1", "cat /etc/shadow").refused(77, "denied");
    let audit = |arguments: &str| rig.gatehouse().arg("audit").args(arguments.split_whitespace()).run();
    assert!(!audit("").ok().contains('\x1b'));
    for (filter, lines) in
        [("", 3), ("--host web1", 2), ("--verdict deny", 1), ("--client claude", 1), ("--until 1h", 0)]
    {
        assert_eq!(audit(filter).ok().lines().count(), lines, "{filter}");
    }
    assert!(audit("verify").ok().contains("3 records"));
    let database = rusqlite::Connection::open(rig.path("gateway/gatehouse.db")).unwrap();
    database.execute("UPDATE audit SET body = replace(body, 'shadow', 'passwd')", []).unwrap();
    audit("verify").refused(1, "record 3");
}

#[test]
fn check_explains_on_the_console_and_replays_the_log_against_a_draft() {
    let rig = Rig::new();
    assert!(
        rig.run("claude", "console", "check --json web1 echo 'a  b' > out").ok().contains(r#""verdict":"approve""#)
    );
    assert!(rig.run("claude", "console", "check db1 ls -l").ok().contains("allow"));
    assert!(rig.audit().is_empty());

    rig.run("free", "web1", "uptime").ok();
    rig.run("free", "db1", "touch made").ok();
    let replay = |arguments: &[&str]| rig.gatehouse().args(["check", "--replay"]).args(arguments).run().ok();
    assert_eq!(replay(&[]), "0 of 2 verdicts would change.\n");
    assert!(replay(&["--policy", "observe"]).contains("allow -> deny  free on db1: touch made"));
    let draft =
        rig.write("draft.toml", &rig.machine.read("gateway/gatehouse.toml").replace("\"full\"", "\"supervised\""));
    let changed = replay(&["--draft", draft.to_str().unwrap()]);
    assert!(changed.contains("allow -> approve") && changed.contains("1 of 2"), "{changed}");
}

#[test]
fn a_grammar_in_the_home_folder_teaches_the_gateway_and_its_agents() {
    let rig = Rig::new();
    let command = "GATEHOUSE_WAIT=0 site-status";
    rig.run("claude", "db1", command).refused(75, "held");
    rig.write("gateway/grammars/site.toml", "[site-status]\neffect = 'read'\n");
    rig.reconfigure(|config| config);
    for host in HOSTS {
        rig.run("claude", host, command).refused(127, "not found");
    }
}
