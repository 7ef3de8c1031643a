//! Mail, through a real SMTP server.

use std::process::Command;

use serde_json::json;

use super::services::html;
use super::*;

#[test]
fn each_approver_and_nobody_else_is_mailed_the_masked_request_with_a_link_of_their_own() {
    let carol = "[people.carol]\nrole = \"admin\"\nemail = \"carol@example.com\"";
    let (rig, mailpit) = Rig::with_mail(&format!("{carol}{WEB}"));
    let command = "mkdir '<img src=EVIL>\r\n.\r\nBcc: bob@example.com' --password=hunter2hunter2";
    let held = rig.ssh("claude", "db1", &format!("GATEHOUSE_REASON=журнал {command}")).feed("hunter3");
    let id = held.held();
    let [letter, other] = ["alice", "carol"].map(|person| mailpit.wait_for(person, &id));
    assert_eq!(letter.subject, format!("Request {id} from claude on db1 needs approval"));
    let quoted =
        "Command: mkdir '<img src=EVIL>⟨\\r⟩\n  | .⟨\\r⟩\n  | Bcc: bob@example.com' --password=__MASKED_SECRET__";
    for part in [quoted, "Reason: журнал", "deploy@db1", "7 bytes of input", "secret is masked"] {
        assert!(letter.text.contains(part), "{}", letter.text);
    }
    let page = html(&letter.html).unwrap();
    assert!(page.literal.contains("<img src=EVIL>") && !page.live.contains("EVIL"), "{}", letter.html);
    assert!(page.live.contains(&format!("href=\"{}\"", letter.link())));
    assert!(!(letter.text.clone() + &letter.html).contains("hunter"), "{}", letter.text);
    assert!(letter.raw.contains("Auto-Submitted: auto-generated"));
    assert!(letter.link().contains(&format!("/r/{id}/")) && letter.link() != other.link());
    assert!(mailpit.letters("bob").is_empty());
    held.wait_for("notified alice by mail");
}

#[test]
fn without_a_page_it_gives_the_console_s_commands_and_without_mail_the_caller_is_told_so() {
    let (rig, mailpit) = Rig::with_mail("");
    let held = rig.ssh("claude", "db1", "bash -s").feed("mkdir one\nmkdir two\n");
    let id = held.held();
    let letter = mailpit.wait_for("alice", &format!("`approve {id}`"));
    assert!(letter.text.contains("Input: mkdir one\n  | mkdir two\n"), "{}", letter.text);
    assert!(!["http", "masked", "cut short", "not shown"].iter().any(|words| letter.text.contains(words)));

    rig.reconfigure(|config| config.replace("email = \"alice@example.com\"", ""));
    rig.run("claude", "db1", "GATEHOUSE_WAIT=0 mkdir three").refused(75, "no notice goes out");
}

#[test]
fn a_refused_address_fails_alone() {
    let rig = Rig::with_config(&format!("[people.carol]\nrole = \"admin\"\nemail = \"carol@example.com\"{MAIL}"));
    let _mailpit = Mailpit::start(&rig.machine, &["--smtp-allowed-recipients", "^carol@"]);
    let held = rig.ssh("claude", "db1", "mkdir a").feed("");
    held.wait_for("could not notify alice by mail\n");
    held.wait_for("notified carol by mail");
    assert!(rig.gateway().wait_for("a notice failed").contains("550"));
    assert!(!held.output().contains("notified alice"));
}

#[test]
fn tls_needs_a_trusted_certificate_and_is_never_done_without() {
    let rig = Rig::with_config(MAIL);
    let address = rig.machine.address;
    let [key, certificate, logins] = ["tls.key", "tls.crt", "logins"].map(|name| rig.path(name).display().to_string());
    Command::new("openssl")
        .args([
            "req",
            "-x509",
            "-newkey",
            "ed25519",
            "-nodes",
            "-subj",
            "/CN=test",
            "-keyout",
            &key,
            "-out",
            &certificate,
        ])
        .args(["-addext", &format!("subjectAltName=IP:{address}"), "-addext", "basicConstraints=CA:FALSE"])
        .run()
        .ok();
    rig.write("logins", "gate@example.com:right-password\n");
    let config = rig.machine.read("gateway/gatehouse.toml");
    let test = |name: &str, smtp: &str, trusted: &str, password: &str| {
        let smtp = format!("password = {{ env = \"PASSWORD\" }}\nsmtp = \"{smtp}\"");
        let hook = "[channels.hook]\nkind = 'webhook'\nurl = 'https://{address}:8025/livez'\nsecret.env = 'PASSWORD'";
        rig.write(
            "gateway/gatehouse.toml",
            &(config.replace(&format!("smtp = \"smtp://{address}:1025\""), &smtp) + hook),
        );
        let mut command = rig.gatehouse();
        command.args(["notify", "test", name]).env("SSL_CERT_FILE", trusted).env("PASSWORD", password).run()
    };
    let (start_tls, tls) = ("smtp://{address}:1025?tls=required", "smtps://{address}:1025");

    let plain = Mailpit::start(&rig.machine, &["--smtp-auth-accept-any", "--smtp-auth-allow-insecure"]);
    test("alice", start_tls, &certificate, "right-password").refused(1, "STARTTLS");
    assert!(plain.letters("alice").is_empty());
    drop(plain);
    for (smtp, demand) in [(start_tls, "--smtp-require-starttls"), (tls, "--smtp-require-tls")] {
        let options = ["--smtp-tls-cert", &certificate, "--smtp-tls-key", &key, "--smtp-auth-file", &logins, demand];
        let mailpit = Mailpit::start(&rig.machine, &options);
        test("alice", smtp, "/dev/null", "right-password").refused(1, "certificate");
        assert!(!test("alice", smtp, &certificate, "wrong-password").refused(1, "535").contains("wrong"));
        assert_eq!(test("alice", smtp, &certificate, "right-password").ok(), "Sent a sample to alice by mail.\n");
        assert_eq!(mailpit.letters("alice").len(), 1);
    }
    let _https = Mailpit::start(&rig.machine, &["--ui-tls-cert", &certificate, "--ui-tls-key", &key]);
    test("hook", tls, "/dev/null", "secret").refused(1, "certificate");
    // That page takes no POST, and its saying so has come through TLS.
    test("hook", tls, &certificate, "secret").refused(1, "HTTP 405");
}

#[test]
fn an_mcp_client_learns_who_was_notified_while_it_waits() {
    let (rig, _mailpit) = Rig::with_mail("");
    let (id, mut mcp) = (leave_pending(&rig, "mkdir a"), rig.mcp("claude"));
    let mut details = || mcp.ok("approval_wait", json!({ "id": id, "timeout": 0 }))["details"].clone();
    until("the news", || (details()[0] == "notified alice by mail").then_some(()));
}
