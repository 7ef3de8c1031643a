//! Where Gatehouse is known to differ from sshd. When one of these fails, a limit has gone: take it out of docs/ssh.md.

use super::*;

/// russh has no hook for `eow@openssh.com`, by which ssh tells sshd that its own output is closed.
#[test]
fn a_command_is_not_told_that_its_callers_output_is_closed() {
    let rig = Rig::new();
    let writer_status = |route| {
        let line = format!("{{ $SSH -n {route} 'head -c 32M /dev/zero; echo $? >status' || true; }} | head -c 1");
        locally(&rig, &line).run().ok();
        std::fs::read_to_string(rig.in_home("status")).unwrap()
    };
    assert_eq!(writer_status("direct"), "141\n");
    HOSTS.iter().for_each(|host| assert_eq!(writer_status(host), "0\n"));
}

/// russh answers a close at once, so EOF has to wait for the exit status or a ControlMaster would lose that.
#[test]
fn the_end_of_output_is_passed_on_only_when_the_command_ends() {
    let rig = Rig::new();
    let start = |route| rig.client("ssh", "free").args(["-vv", route, "echo last; exec >&- 2>&-; read -r x"]).start();
    start("direct").wait_for("rcvd eof");
    for host in HOSTS {
        let ssh = start(host);
        ssh.wait_for("last\n");
        rig.run("free", host, "true").ok();
        assert!(!ssh.output().contains("rcvd eof"));
        assert!(ssh.finish().stderr.contains("rcvd eof"));
    }
}

/// russh offers the plain host key beside its certificate, which a client without the CA line takes for the host's.
#[test]
fn a_jump_also_offers_the_gateways_plain_key() {
    let rig = Rig::new();
    let plain = rig.machine.read("gateway/hostkeys/host_ed25519.pub");
    rig.write("known_hosts", &format!("web1,[{{address}}]:{GATEWAY_PORT} {plain}"));
    rig.run("free", "jump-web1", "true").ok();
}
