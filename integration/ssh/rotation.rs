//! Replacing each of the gateway's keys, with the commands in hostkeys/README.md.

use super::*;

/// Runs the page's first or second block of commands.
fn follow_readme(rig: &Rig, block: usize, key: &str) {
    let commands = include_str!("../../hostkeys/README.md").split("```sh").nth(block).unwrap().split("```").next();
    locally(rig, &format!("cd gateway{}", commands.unwrap())).env("KEY", key).run().ok();
}

/// Gives the public lines of the old and the next key.
fn prepare(rig: &Rig, key: &str) -> [String; 2] {
    follow_readme(rig, 1, key);
    ["pub", "next.pub"].map(|end| rig.machine.read(&format!("gateway/hostkeys/{key}.{end}")).trim().to_owned())
}

fn put_in_place(rig: &Rig, key: &str) {
    follow_readme(rig, 2, key);
    rig.reconfigure(|config| config);
}

fn every_route_works(rig: &Rig) {
    ROUTES.iter().for_each(|route| assert_eq!(seen(rig.run("free", route, "true")), (0, "".into(), "".into())));
}

/// Checks that commands which were running before the change are still there after it.
fn without_a_break(rig: &Rig, change: impl FnOnce()) {
    let running = ROUTES.map(|route| rig.ssh("free", route, "echo started; cat").start());
    running.iter().for_each(|ssh| drop(ssh.wait_for("started")));
    change();
    every_route_works(rig);
    for mut ssh in running {
        ssh.send("still here\n");
        assert_eq!(ssh.finish().ok(), "started\nstill here\n");
    }
}

fn pin_on_agent(rig: &Rig, keys: &[&String]) {
    rig.write("agent/agent.toml", &format!("gateways = ['{{address}}:{AGENT_PORT}']\ngateway_key = {keys:?}\n"));
}

#[test]
fn a_new_host_key_goes_unnoticed_by_callers_that_have_the_ca_line() {
    let rig = Rig::new();
    let [_, next] = prepare(&rig, "host_ed25519");
    without_a_break(&rig, || put_in_place(&rig, "host_ed25519"));
    rig.write("known_hosts", &format!("* {next}\n"));
    every_route_works(&rig);
}

#[test]
fn a_new_client_key_takes_over_the_pools_and_the_links() {
    let rig = Rig::new();
    let [old, next] = prepare(&rig, "client_ed25519");
    without_a_break(&rig, || {
        rig.write("authorized_keys", &format!("{old}\n{next}\n"));
        pin_on_agent(&rig, &[&old, &next]);
        put_in_place(&rig, "client_ed25519");
        rig.gateway().wait_for_nth("agent connected", 2);
        rig.write("authorized_keys", &next);
        pin_on_agent(&rig, &[&next]);
    });
}

#[test]
fn a_client_key_that_was_withdrawn_stops_working_at_once() {
    let rig = Rig::new();
    every_route_works(&rig);
    let [_, next] = prepare(&rig, "client_ed25519");
    pin_on_agent(&rig, &[&next]);
    rig.run("free", "db1", "true").refused(69, "no longer lists the gateway's key");
    put_in_place(&rig, "client_ed25519");
    rig.run("free", "web1", "true").refused(69, "refused the gateway's key");
    rig.gateway().wait_for_nth("agent connected", 2);
    rig.run("free", "db1", "true").ok();
}

#[test]
fn a_new_ca_key_signs_the_next_jump_and_the_next_login() {
    let rig =
        Rig::with(Setup { web1: "login = 'certificate'", sshd: "TrustedUserCAKeys {dir}/cas", ..Setup::default() });
    let [old, next] = prepare(&rig, "ca_ed25519");
    let trust = |keys: &[&String]| {
        rig.write("cas", &String::from_iter(keys.iter().map(|key| format!("{key}\n"))));
        rig.write("known_hosts", &String::from_iter(keys.iter().map(|key| format!("@cert-authority * {key}\n"))));
    };
    trust(&[&old, &next]);
    without_a_break(&rig, || {
        put_in_place(&rig, "ca_ed25519");
        trust(&[&next]);
    });
    trust(&[&old]);
    rig.run("free", "web1", "true").refused(255, "Host key verification failed");
}
