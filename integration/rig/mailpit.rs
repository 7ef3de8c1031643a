//! A real SMTP server on the machine's address, and the mail that it has taken.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;

use serde_json::Value;

use super::{Machine, Process, Rig, Start, until};

const SMTP_PORT: u16 = 1025;
const API_PORT: u16 = 8025;
/// For gatehouse.toml. In every rig, alice is alice@example.com and bob is bob@example.com.
pub const MAIL: &str = "\n[mail]\nsmtp = \"smtp://{address}:1025\"\nfrom = \"Gatehouse <gate@example.com>\"\n";

pub struct Mailpit {
    _process: Process,
    address: Ipv4Addr,
}

pub struct Letter {
    pub subject: String,
    pub text: String,
    pub html: String,
    /// As it came over SMTP.
    pub raw: String,
    pub arrived: jiff::Timestamp,
}

impl Rig {
    pub fn with_mail(config: &str) -> (Rig, Mailpit) {
        let rig = Rig::with_config(&format!("{config}{MAIL}"));
        let mailpit = Mailpit::start(&rig.machine, &[]);
        (rig, mailpit)
    }
}

impl Mailpit {
    pub fn start(machine: &Machine, options: &[&str]) -> Mailpit {
        let address = machine.address;
        let process = Command::new(std::env::var_os("TEST_MAILPIT").unwrap_or("mailpit".into()))
            .args(["--disable-version-check", "--smtp-disable-rdns", "--smtp-strict-rfc-headers"])
            .args(["--smtp", &format!("{address}:{SMTP_PORT}"), "--listen", &format!("{address}:{API_PORT}")])
            .args(options)
            .env("TMPDIR", machine.path(""))
            .start();
        for port in [SMTP_PORT, API_PORT] {
            until("mailpit", || TcpStream::connect((address, port)).ok());
        }
        Mailpit { _process: process, address }
    }

    /// Waits for a letter to this person whose text holds these words.
    #[track_caller]
    pub fn wait_for(&self, person: &str, words: &str) -> Letter {
        let found = || self.letters(person).into_iter().find(|letter| letter.text.contains(words));
        until(&format!("mail to {person} with {words:?}"), found)
    }

    /// Newest first.
    pub fn letters(&self, person: &str) -> Vec<Letter> {
        let json = |path: &str| serde_json::from_str::<Value>(&self.get(path)).unwrap();
        let read = |listed: &Value| {
            let path = format!("message/{}", listed["ID"].as_str().unwrap());
            let letter = json(&path);
            let [subject, text, html] = ["Subject", "Text", "HTML"].map(|key| letter[key].as_str().unwrap().to_owned());
            let arrived = listed["Created"].as_str().unwrap().parse().unwrap();
            Letter { arrived, subject, text: text.replace("\r\n", "\n"), html, raw: self.get(&format!("{path}/raw")) }
        };
        json(&format!("search?query=addressed:{person}@example.com"))["messages"]
            .as_array()
            .unwrap()
            .iter()
            .map(read)
            .collect()
    }

    fn get(&self, path: &str) -> String {
        let (mut stream, mut answer) = (TcpStream::connect((self.address, API_PORT)).unwrap(), String::new());
        stream.write_all(format!("GET /api/v1/{path} HTTP/1.0\r\nHost: {}\r\n\r\n", self.address).as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer.split_once("\r\n\r\n").unwrap().1.to_owned()
    }
}

impl Letter {
    /// The first link to the approval page.
    pub fn link(&self) -> &str {
        self.text.lines().find(|line| line.starts_with("http")).unwrap()
    }
}
