//! `gatehouse serve` on a machine where nothing is set up.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::rig::*;

fn serve(machine: &Machine) -> Process {
    let [callers, agents] = [GATEWAY_PORT, AGENT_PORT].map(|port| format!("{}:{port}", machine.address));
    let gateway = machine
        .as_account("deploy", GATEHOUSE)
        .args(["serve", "--listen", &callers, "--agent-listen", &agents])
        .start();
    gateway.wait_for("Listening for callers");
    gateway
}

/// The printed command that ends in these words, as if pasted into a shell.
fn pasted(machine: &Machine, printed: &str, ending: &str) -> Command {
    let line = printed.lines().find(|line| line.trim_start().starts_with("ssh ") && line.contains(ending)).unwrap();
    let mut shell = machine.as_account("deploy", "/bin/sh");
    shell.arg("-c").arg(format!("exec {}", line.replace("/tmp/hello", "hello")));
    shell
}

#[test]
fn the_printed_commands_run_hold_approve_and_deny() {
    let machine = Machine::new();
    let gateway = serve(&machine);
    let printed = gateway.output();
    assert!(!machine.home("deploy").join(".ssh").exists());
    assert!(printed.contains('█') && pasted(&machine, &printed, "uname").run().ok().starts_with("Linux"));
    let held = pasted(&machine, &printed, "touch").feed("");
    held.held();
    pasted(&machine, &printed, "approve").feed(code_from(&printed) + "\n").finish().ok();
    held.finish().ok();
    assert!(machine.home("deploy").join("hello-from-gatehouse").exists());
    pasted(&machine, &printed, "shadow").run().refused(77, "denied");

    let home = machine.home("deploy").join(".local/state/gatehouse");
    for secret in ["", "sealing.key", "gatehouse.db", "gatehouse.db-wal", "hostkeys/ca_ed25519", "keys/deploy_ed25519"]
    {
        assert_eq!(home.join(secret).metadata().unwrap().permissions().mode() & 0o077, 0, "{secret}");
    }
    machine.as_account("deploy", GATEHOUSE).arg("serve").run().refused(1, "already serving");

    drop(gateway);
    let again = serve(&machine);
    assert!(!again.output().contains("otpauth"));
    pasted(&machine, &printed, "uname").run().ok();
}

#[test]
fn not_even_an_approved_program_reaches_the_gateways_home() {
    let machine = Machine::new();
    let gateway = serve(&machine);
    let (printed, pid) = (gateway.output(), gateway.id());
    let config = machine.read("home/deploy/.local/state/gatehouse/gatehouse.toml");
    let probe = machine.write(
        "home/deploy/probe",
        &format!(
            "#!/bin/sh
            home=$HOME/.local/state/gatehouse
            cat $home/keys/deploy_ed25519 /proc/{pid}/root$home/keys/deploy_ed25519 /proc/{pid}/environ
            echo '# changed' >> $home/gatehouse.toml
            mv ~/.local ~/moved && cat ~/moved/state/gatehouse/keys/deploy_ed25519
            touch ~/ordinary && echo done"
        ),
    );
    std::fs::set_permissions(probe, std::fs::Permissions::from_mode(0o755)).unwrap();
    let held = pasted(&machine, &printed.replace("uname -a", "./probe"), "./probe").feed("");
    held.held();
    pasted(&machine, &printed, "approve").feed(code_from(&printed) + "\n").finish().ok();
    assert_eq!(held.finish().ok(), "done\n");
    assert_eq!(machine.read("home/deploy/.local/state/gatehouse/gatehouse.toml"), config);
}
