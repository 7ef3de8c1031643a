//! Clients, authenticators and stops, managed over SSH.

use super::*;

#[test]
fn a_member_connects_a_client_within_her_own_rights_and_with_a_code() {
    let rig = Rig::with_config("member_policies = ['observe']\n[groups.data]\nhosts = ['db1']\nmembers = ['alice']");
    let key = rig.machine.key("bot");
    let add = |more: &str| format!("client add bot --key {key} {more}");
    for (more, status, cause) in [
        ("", 1, "`supervised` is not open to members"),
        ("--policy observe --hosts db1", 1, "no host `db1`"),
        ("--policy observe --accounts app", 1, "may not be `app`"),
        ("--policy observe --scopes read,gui", 1, "lacks the scope `gui`"),
        ("--policy observe --owner alice", 77, "is yours"),
    ] {
        rig.coded("bob", &add(more)).refused(status, cause);
    }
    rig.console("bob", &add("--policy observe")).refused(1, "no code");
    rig.console("bob", &add("--policy observe --code 1")).refused(1, "wrong");
    rig.console("claude", &add("--policy observe")).refused(77, "only a person");
    rig.coded("bob", &format!("client add alice --policy observe --key {key}")).refused(1, "taken");
    rig.coded("bob", &format!("client add x --policy observe --key {}", rig.machine.key("free"))).refused(1, "in use");
    // A path is no key over SSH, even if the gateway has such a file.
    rig.coded("bob", &format!("client add x --key {}", rig.path("keys/bot.pub").display()))
        .refused(1, "not a public key");
    let input = format!("{key}\n{}\n", rig.fresh_code("bob"));
    rig.ssh("bob", "console", "client add bot --policy observe").feed(input).finish().ok();

    assert_eq!(rig.run("bot", "web1", "id -un").ok(), "deploy\n");
    rig.run("bot", "db1", "id -un").refused(77, "no host `db1`");
    assert_eq!(
        [
            rig.listed("bot", "hosts").len(),
            rig.listed("bob", "client list").len(),
            rig.listed("alice", "client list").len()
        ],
        [1, 1, 3]
    );
    assert!(rig.operator("ssh-config bot").ok().contains("web1"));

    rig.console("bob", "pause --client claude").refused(77, "not yours");
    rig.console("bob", "pause --all").refused(77, "not yours");
    rig.console("bob", "pause --client bot").ok();
    rig.coded("bob", "resume --client bot").ok();
    rig.console("alice", "pause --client bot").ok();
    rig.console("bob", "pause --client bot").ok();
    rig.coded("bob", "resume --client bot").refused(77, "alice stopped");
    rig.coded("bob", &format!("client add twin --policy observe --key {}", rig.machine.key("twin")))
        .refused(1, "alice has stopped");
    rig.console("bob", "client remove bot").refused(1, "alice has stopped");
    rig.coded("alice", "resume --client bot").ok();

    rig.reconfigure(|config| config.replace("['observe']", "[]"));
    rig.run("bot", "web1", "true").refused(255, "Permission denied");
    assert!(rig.console("bob", "client list").ok().contains("unusable: the policy"));
    rig.reconfigure(|config| config.replace("[people.bob]", "[people.robert]"));
    rig.reconfigure(|config| config.replace("[people.robert]", "[people.bob]"));
    assert!(rig.listed("bob", "client list").is_empty());
    assert_eq!(rig.listed("bob", "people")[0]["authenticator"], false);
}

#[test]
fn an_authenticator_takes_an_invitation_and_replacing_it_takes_the_old_one() {
    let rig = Rig::with_config("[people.carol]\nrole = 'admin'\nkeys = ['{key:carol}']");
    let secret = |ran: Ran| ran.ok().split_whitespace().last().unwrap().to_owned();
    rig.console("bob", "totp").refused(1, "invite bob");
    rig.console("bob", "invite bob").refused(77, "permission `people`");
    rig.coded("carol", "invite alice").refused(77, "higher role");
    rig.console("carol", "invite bob").refused(1, "no code");
    let enrol = format!("totp --invitation {}", secret(rig.coded("carol", "invite bob")));
    rig.console("alice", &enrol).refused(77, "not yours");
    let first = rig.console("bob", &enrol).ok();
    rig.console("bob", &enrol).refused(77, "used up");
    rig.coded("carol", "invite bob").refused(77, "has an authenticator");
    rig.coded("carol", "totp bob").refused(77, "their own");
    rig.console("bob", "totp").refused(1, "no code");
    let second = rig.console("bob", &format!("totp --code {}", code_from(&first))).ok();
    rig.console("bob", &format!("totp --code {}", code_from(&second))).ok();
    rig.console("bob", &format!("totp --invitation {}", secret(rig.operator("invite bob")))).ok();
    assert_eq!(rig.listed("bob", "people")[0]["authenticator"], true);

    rig.console("carol", "revoke bob").refused(1, "no code");
    rig.coded("carol", "revoke alice").refused(77, "not yours");
    rig.coded("carol", &format!("revoke --key {}", rig.machine.key("alice"))).refused(77, "not yours");
    let own = rig.listed("bob", "people")[0]["keys"][0].clone();
    rig.console("bob", &format!("revoke --key {own}"));
    rig.console("bob", "people").refused(255, "Permission denied");
    assert!(!rig.operator("audit").ok().contains(enrol.rsplit(' ').next().unwrap()));
}

#[test]
fn every_command_has_help_and_json_in_both_places_and_the_log_can_be_followed() {
    let rig = Rig::new();
    let help = rig.console("alice", "help").ok();
    let commands = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = commands.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    let names: Vec<&str> = names.filter(|name| !["help", "mcp"].contains(name)).collect();
    assert!(names.len() >= 19, "{help}");
    for name in names {
        for help in [rig.console("bob", &format!("{name} --help")).ok(), rig.operator(&format!("{name} --help")).ok()] {
            assert!(help.contains("--json") || name == "check", "{help}");
        }
    }
    for list in ["hosts", "queue", "grants", "sessions", "stops", "client list", "people"] {
        let local: Vec<Value> = serde_json::from_str(&rig.operator(&format!("{list} --json")).ok()).unwrap();
        assert_eq!(local.len(), rig.listed("alice", list).len());
    }

    rig.run("free", "db1", "echo earlier").ok();
    let followers = [
        rig.ssh("alice", "console", "audit --follow --host db1").start(),
        rig.gatehouse().args(["audit", "-f", "--json", "--host", "db1"]).start(),
    ];
    followers.iter().for_each(|follower| drop(follower.wait_for("waiting for new records")));
    rig.run("free", "web1", "echo elsewhere").ok();
    rig.run("free", "db1", "echo later").ok();
    for follower in &followers {
        follower.wait_for("echo later");
        assert!(!follower.output().contains("earlier") && !follower.output().contains("elsewhere"));
    }
    rig.reconfigure(|config| config.replace("role = \"owner\"", ""));
    followers[0].wait_for("permission `audit`");
}
