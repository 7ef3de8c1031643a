//! `tunnel_targets` and `listen_addresses`. Nothing here opens a socket.

use super::*;

const TARGETS: &str =
    "tunnel_targets = ['127.0.0.1:5432', 'db.example:5432', '*.svc.example:8000-8099', '192.0.2.0/24:443',
    '[2001:db8::/32]:*', 'localhost:6379']\nlisten_addresses = ['localhost:9000', '0.0.0.0:9001']";

fn tunnel(host: &str, port: u16) -> Action {
    Action::Tunnel { host: host.to_owned(), port }
}

fn endpoint(case: &Case, action: Action) -> Option<String> {
    let decision = case.ask(action);
    assert_eq!(decision.verdict == Allow, decision.plan.endpoint.is_some());
    decision.plan.endpoint
}

#[test]
fn a_tunnel_goes_to_the_listed_spelling_or_nowhere() {
    for (host, port, expected) in [
        ("127.0.0.1", 5432, Some("127.0.0.1")),
        ("localhost", 5432, Some("127.0.0.1")),
        ("::1", 5432, None),
        ("127.0.0.1", 5433, None),
        ("::ffff:127.0.0.1", 5432, Some("127.0.0.1")),
        ("0.0.0.0", 5432, Some("127.0.0.1")),
        ("::1", 6379, Some("::1")),
        ("127.0.0.2", 6379, None),
        ("DB.example.", 5432, Some("db.example")),
        ("db.example.org", 5432, None),
        ("a.svc.example", 8099, Some("a.svc.example")),
        ("a.svc.example", 8100, None),
        ("svc.example", 8000, None),
        ("a b.svc.example", 8000, None),
        ("x\0.svc.example", 8000, None),
        ("192.0.2.9", 443, Some("192.0.2.9")),
        ("192.0.3.9", 443, None),
        ("[2001:db8::1]", 1, Some("2001:db8::1")),
        ("", 5432, None),
    ] {
        assert_eq!(endpoint(&under(TARGETS), tunnel(host, port)).as_deref(), expected, "{host} {port}");
    }
    for host in ["127.1", "2130706433", "0x7f.0.0.1", "0177.0.0.1", "127.0.0.1.", "fe80::1%eth0"] {
        assert_eq!(endpoint(&under("tunnel_targets = ['*']"), tunnel(host, 80)), None, "{host}");
    }
    assert_eq!(endpoint(&under("supervised"), tunnel("localhost", 80)), None);
    assert!(
        endpoint(&under("full"), tunnel("localhost", 80)).is_some()
            && endpoint(&under("full"), tunnel("192.0.2.1", 80)).is_none()
    );
    assert_eq!(
        under(&format!("{TARGETS}\napproval.tools = ['tunnel_open']")).ask(tunnel("db.example", 5432)).verdict,
        Approve
    );
}

#[test]
fn listening_on_every_interface_must_be_listed_as_such() {
    for (host, port, expected) in [
        ("localhost", 9000, Some("127.0.0.1")),
        ("", 9000, None),
        ("0.0.0.0", 9000, None),
        ("*", 9001, Some("0.0.0.0")),
        ("localhost", 0, None),
    ] {
        assert_eq!(
            endpoint(&under(TARGETS), Action::Listen { host: host.into(), port }).as_deref(),
            expected,
            "{host} {port}"
        );
    }
}

#[test]
fn the_ceiling_caps_targets() {
    let case = under(TARGETS).capped("tunnel_targets = ['[::1]:*', 'other.example:80']");
    assert_eq!(endpoint(&case, tunnel("localhost", 6379)).as_deref(), Some("::1"));
    assert!(
        [("localhost", 5432), ("db.example", 5432), ("other.example", 80)].iter().all(|(host, port)| endpoint(
            &case,
            tunnel(host, *port)
        )
        .is_none())
    );
}

#[test]
fn a_name_leads_to_a_local_address_only_if_that_is_listed() {
    let reaches =
        |case: &Case, address: &str| may_connect(&case.doing(tunnel("db.example", 5432)), address.parse().unwrap());
    let case = under(TARGETS);
    assert!(reaches(&case, "198.51.100.7:5432") && reaches(&case, "127.0.0.1:5432"));
    for address in [
        "127.0.0.2:5432",
        "[::1]:5432",
        "[::ffff:127.0.0.2]:5432",
        "169.254.0.7:5432",
        "[fe80::1]:5432",
        "198.51.100.7:22",
    ] {
        assert!(!reaches(&case, address), "{address}");
    }
    assert!(!reaches(&case.capped("tunnel_targets = ['db.example:5432']"), "0.0.0.0:5432"));
}
