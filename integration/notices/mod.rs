//! Telling approvers of held requests. Mail goes to a real SMTP server, and the rest to stand-ins on loopback.

mod chat;
mod mail;
mod outbox;
mod push;
mod routes;
mod services;
mod stand_in;

use crate::rig::*;

/// Nobody opens its links here.
const WEB: &str = "\n[web]\nlisten = \"{address}:8080\"\nurl = \"http://localhost:8080\"\n";

/// Leaves a request pending with no caller waiting, and gives its id.
fn leave_pending(rig: &Rig, command: &str) -> String {
    let said = rig.run("claude", "db1", &format!("GATEHOUSE_WAIT=0 {command}")).refused(75, "not approved yet");
    said.split_once("held as request ").unwrap().1.split(' ').next().unwrap().to_owned()
}

/// A channel that posts to the stand-in, under its own name.
fn webhook(name: &str, more: &str) -> String {
    let (url, secret) = (format!("http://{{address}}:{}/{name}", stand_in::PORT), "{ file = \"hook.secret\" }");
    format!("\n[channels.{name}]\nkind = \"webhook\"\nurl = \"{url}\"\nsecret = {secret}\n{more}\n")
}

fn with_webhooks(config: &str) -> (Rig, Mailpit) {
    let (rig, mailpit) = Rig::with_mail(config);
    rig.write("gateway/hook.secret", "not so secret");
    (rig, mailpit)
}
