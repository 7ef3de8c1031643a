//! The server itself: TLS, reloads, headers, and what other sites and strangers can do.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;

#[test]
fn other_sites_cannot_post_and_strangers_cannot_fill_anything() {
    let rig = rig();
    let connect = || TcpStream::connect((rig.machine.address, PORT)).unwrap();
    let mut idle: Vec<TcpStream> = (0..200).map(|_| connect()).collect();
    idle[0].write_all(b"GET / HTTP/1.1\r\nHost: slow").unwrap();

    let (alice, (_held, id)) = (Visitor::signed_in(&rig, "alice"), hold(&rig, "touch it"));
    let (path, reject) = (format!("/r/{id}"), [("act", "reject")]);
    for header in [
        "Sec-Fetch-Site: cross-site",
        "Sec-Fetch-Site: same-site",
        "Origin: null",
        "Origin: http://gate.localhost",
        "A: b",
    ] {
        alice.post_with(header, &path, &reject).is(403, "not accepted");
    }
    for page in [alice.get(&path), alice.get("/nosuch"), alice.get("/page.js")] {
        says(page.header("content-security-policy"), "default-src 'none'; script-src 'self';");
        assert_eq!([page.header("cache-control"), page.header("referrer-policy")], ["no-store", "no-referrer"]);
    }
    alice.post(&path, &[("act", "reject"), ("reason", &"é".repeat(2001))]).is(403, "at most 2000");
    assert_eq!(alice.post("/signin", &[("passkey", &"a".repeat(66_000))]).status, 413);

    let database = rusqlite::Connection::open(rig.path("gateway/gatehouse.db")).unwrap();
    let count = |table| database.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get::<_, i64>(0));
    let rows = || ["audit", "passes", "passkeys", "spent_challenges", "open_guesses", "subscriptions"].map(count);
    let (stranger, before) = (Visitor::stranger(&rig), rows().map(Result::unwrap));
    stranger.post("/signin", &[("challenge", "")]).is(200, r#""userVerification":"required""#);
    for path in ["/signin", "/welcome/00", "/push", "/passkeys", "/signout", &path] {
        assert!(stranger.post(path, &[("act", "reject"), ("passkey", "{}"), ("code", "1")]).status >= 400, "{path}");
    }
    assert_eq!(rows().map(Result::unwrap), before);
    alice.post_with(&format!("Origin: {URL}"), &path, &reject).is(200, "Rejected");

    idle[0].set_read_timeout(Some(std::time::Duration::from_secs(50))).unwrap();
    idle[0].read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn the_page_is_off_until_configured_and_takes_up_a_new_certificate() {
    let rig = Rig::new();
    let is_listening = || TcpStream::connect((rig.machine.address, PORT)).is_ok();
    assert!(!is_listening());
    rig.run("alice", "console", "passkey").refused(1, "no [web]");

    let issue = || {
        let mut openssl = Command::new("openssl");
        openssl.args(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key -out tls.pem".split(' '),
        );
        openssl.args(["-subj", &format!("/CN={HOST}")]).current_dir(rig.path("gateway")).run().ok();
        std::fs::copy(rig.path("gateway/tls.pem"), rig.path("trusted.pem")).unwrap();
    };
    let curl = |url: &str| {
        let mut curl = Visitor::stranger(&rig).curl(url);
        curl.arg("--cacert").arg(rig.path("trusted.pem"));
        curl
    };
    let url = URL.replace("http", "https");
    let web = format!("{}tls = {{ certificate = 'tls.pem', key = 'tls.key' }}\n", WEB.replace("http", "https"));
    issue();
    rig.reconfigure(|config| config + &web);
    let (code, link) = (rig.fresh_code("alice"), one_time_link(&rig, "alice", "signin"));
    let page = Page::from(curl(&link).args(["-H", "Sec-Fetch-Site: same-origin", "-d", &format!("code={code}")]));
    assert!(page.header("set-cookie").starts_with("__Host-") && page.header("set-cookie").ends_with("; Secure"));

    issue();
    assert_ne!(curl(&url).run().status, 0);
    rig.reconfigure(|config| config);
    Page::from(&mut curl(&url)).is(200, "Sign in");
    rig.write("gateway/tls.key", "damaged");
    rig.reconfigure(|config| config);
    rig.gateway().wait_for("tls.key cannot be read");
    Page::from(&mut curl(&url)).is(200, "Sign in");

    rig.reconfigure(|config| config.split("[web]").next().unwrap().to_owned());
    until("the page to stop", || (!is_listening()).then_some(()));
}
