//! `person add`, `client add` and `totp`.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

use qrcode::render::unicode::Dense1x2;
use qrcode::{EcLevel, QrCode};

use super::edit::{self, Entry};
use super::{Failure, Outcome, directory_of, store_of};
use crate::approval::Authenticators;
use crate::directory::{Home, Name, Role};
use crate::policy::Scope;
use crate::ssh::keys::Key;
use crate::store::Store;
use crate::store::audit::word;

#[derive(clap::Subcommand)]
pub(super) enum PersonCommand {
    /// Add a person to gatehouse.toml
    Add {
        #[command(flatten)]
        caller: NewCaller,
        #[arg(long, value_enum, default_value_t)]
        role: Role,
        #[arg(long)]
        email: Option<String>,
    },
}

#[derive(clap::Subcommand)]
pub(super) enum ClientCommand {
    /// Add an AI client to gatehouse.toml
    Add {
        #[command(flatten)]
        caller: NewCaller,
        /// The person who answers for it
        #[arg(long, value_name = "PERSON")]
        owner: String,
        /// [default: read,exec,write,tunnel]
        #[arg(long, value_enum, value_delimiter = ',')]
        scopes: Vec<Scope>,
    },
}

#[derive(clap::Args)]
pub(super) struct NewCaller {
    name: Name,
    /// A public key, or the .pub file that holds it
    #[arg(long = "key", required = true, value_parser = key_or_file, value_name = "KEY")]
    keys: Vec<Key>,
    /// The hosts that may be reached, in which * stands for anything [default: *]
    #[arg(long, value_delimiter = ',')]
    hosts: Vec<String>,
    /// Accounts that may be used besides each host's own
    #[arg(long, value_delimiter = ',')]
    accounts: Vec<String>,
    /// The policy for its commands [default: supervised for a client; none for a person]
    #[arg(long)]
    policy: Option<String>,
}

impl NewCaller {
    async fn add(self, home: &Home, section: &str, entry: Entry) -> Result<Name, Failure> {
        let NewCaller { name, keys, hosts, accounts, policy } = self;
        let entry = entry.list("keys", keys).list("hosts", hosts).list("accounts", accounts).text("policy", policy);
        edit::add(home, section, vec![(name.clone(), entry)]).await?;
        writeln!(io::stdout(), "Added [{section}.{name}] to {}.", home.config().display())?;
        Ok(name)
    }
}

pub(super) async fn person(home: &Home, PersonCommand::Add { caller, role, email }: PersonCommand) -> Outcome {
    let name =
        caller.add(home, "people", Entry::default().text("role", Some(word(&role))).text("email", email)).await?;
    writeln!(io::stdout(), "To approve requests, {name} needs an authenticator: gatehouse totp {name}")?;
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn client(home: &Home, ClientCommand::Add { caller, owner, scopes }: ClientCommand) -> Outcome {
    caller.add(home, "clients", Entry::default().text("owner", Some(owner)).list("scopes", scopes)).await?;
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn totp(home: &Home, person: String) -> Outcome {
    if directory_of(home)?.caller(&person).and_then(|caller| caller.as_person()).is_none() {
        return Err(Failure::Other(format!("`{person}` is not among [people] in {}", home.config().display())));
    }
    let shown = enrol(home, &store_of(home)?, person).await?;
    write!(io::stdout(), "{shown}")?;
    Ok(ExitCode::SUCCESS)
}

/// Gives the person a new authenticator, and returns what to show them.
pub(super) async fn enrol(home: &Home, store: &Store, person: String) -> Result<String, Failure> {
    let (authenticators, name) = (Authenticators::open(home)?, person.clone());
    let url = store.write(move |store| authenticators.enrol(store, &name)).await?;
    let code =
        QrCode::with_error_correction_level(&url, EcLevel::L).map_err(|error| Failure::Other(error.to_string()))?;
    let picture = code.render::<Dense1x2>().dark_color(Dense1x2::Light).light_color(Dense1x2::Dark).build();
    // White on black whatever the terminal's own colours, since not every scanner reads a negative.
    let (on, off) = if io::stdout().is_terminal() { ("\x1b[97;40m", "\x1b[0m") } else { ("", "") };
    let picture: String = picture.lines().map(|line| format!("{on}{line}{off}\n")).collect();
    Ok(format!("Scan this with {person}'s authenticator app. It is not shown again.\n\n{picture}\n{url}\n"))
}

pub(super) fn key_or_file(given: &str) -> Result<Key, String> {
    match std::fs::read_to_string(given) {
        Ok(text) => text.parse(),
        Err(error) if !given.contains(' ') || Path::new(given).exists() => {
            Err(format!("the file cannot be read: {error}"))
        }
        Err(_) => given.parse(),
    }
}
