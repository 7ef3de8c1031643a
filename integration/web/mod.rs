//! The approval page, in Chromium and over plain HTTP.

mod browser;
mod chromium;
mod guards;
mod links;

use std::process::Command;

use gatehouse::approval::link;
use gatehouse::directory::{Directory, Home};
use gatehouse::store::Store;

use crate::rig::*;

/// Browsers trust names under `localhost` as they do https.
const HOST: &str = "gate.localhost";
const PORT: u16 = 8080;
const URL: &str = "http://gate.localhost:8080";
const WEB: &str = "[web]\nlisten = '{address}:8080'\nurl = 'http://gate.localhost:8080'\n";
const CAROL: &str = "[people.carol]\nrole = 'admin'\nkeys = ['{key:carol}']\n";

struct Page {
    status: u16,
    /// With its headers.
    text: String,
}

/// curl, with the cookie of one session or of none.
struct Visitor<'a> {
    rig: &'a Rig,
    cookie: String,
}

fn rig() -> Rig {
    Rig::with_config(&format!("{WEB}{CAROL}"))
}

/// Holds a command of claude's.
fn hold(rig: &Rig, command: &str) -> (Process, String) {
    let held = rig.ssh("claude", "web1", command).feed("");
    let id = held.held();
    (held, id)
}

/// The link that a notice would carry: this person's, or a chat room's.
fn link_to(rig: &Rig, id: &str, person: Option<&str>) -> String {
    let (home, id) = (Home::new(&rig.path("gateway")).unwrap(), id.to_owned());
    let (directory, store) = (Directory::load(&home).unwrap(), Store::open(&home.database()).unwrap());
    let item = tokio::runtime::Runtime::new().unwrap().block_on(store.read(move |store| store.item(&id)));
    let item = item.unwrap().unwrap();
    person.map_or_else(|| link::shared(&directory, &item), |person| link::personal(&directory, &item, person)).unwrap()
}

/// From the console's `passkey` or `signin`.
fn one_time_link(rig: &Rig, person: &str, command: &str) -> String {
    rig.run(person, "console", command).ok().lines().last().unwrap().to_owned()
}

#[track_caller]
fn says(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

impl<'a> Visitor<'a> {
    fn stranger(rig: &'a Rig) -> Visitor<'a> {
        Visitor { rig, cookie: String::new() }
    }

    fn signed_in(rig: &'a Rig, person: &str) -> Visitor<'a> {
        let code = rig.fresh_code(person);
        let page = Visitor::stranger(rig).post(&one_time_link(rig, person, "signin"), &[("code", &code)]);
        Visitor { rig, cookie: page.header("set-cookie").split(';').next().unwrap().to_owned() }
    }

    fn get(&self, url: &str) -> Page {
        Page::from(&mut self.curl(url))
    }

    fn post(&self, url: &str, fields: &[(&str, &str)]) -> Page {
        self.post_with("Sec-Fetch-Site: same-origin", url, fields)
    }

    fn post_with(&self, header: &str, url: &str, fields: &[(&str, &str)]) -> Page {
        let fields = fields.iter().flat_map(|(name, value)| ["--data-urlencode".to_owned(), format!("{name}={value}")]);
        Page::from(self.curl(url).args(["--data", "", "-H", header]).args(fields))
    }

    fn curl(&self, url: &str) -> Command {
        let mut curl = Command::new("curl");
        curl.args(["-q", "-sSi", "--noproxy", "*", "-H", &format!("Cookie: other=1; {}", self.cookie)]);
        curl.args(["--connect-to", &format!("::{}:{PORT}", self.rig.machine.address)]);
        curl.arg(if url.starts_with('/') { format!("{URL}{url}") } else { url.to_owned() });
        curl
    }
}

impl Page {
    fn from(curl: &mut Command) -> Page {
        let text = curl.run().ok();
        Page { status: text.split(' ').nth(1).unwrap().parse().unwrap(), text }
    }

    #[track_caller]
    fn is(self, status: u16, part: &str) -> String {
        assert_eq!(self.status, status, "{}", self.text);
        says(&self.text, part);
        self.text
    }

    #[track_caller]
    fn header(&self, name: &str) -> &str {
        let value = self.text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        value.unwrap_or_else(|| panic!("no {name} in:\n{}", self.text))
    }
}
