//! The ready ceilings, built in so that an installed agent has them.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;

use super::folder::Folder;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ReadyCeiling {
    ReadOnly,
    WebServer,
    Development,
}

impl ReadyCeiling {
    /// Writes it for this account. A ceiling that is already there is never replaced.
    pub fn write(self, folder: &Folder, account: &str) -> io::Result<()> {
        let text = match self {
            ReadyCeiling::ReadOnly => include_str!("../../ceilings/read-only.toml"),
            ReadyCeiling::WebServer => include_str!("../../ceilings/web-server.toml"),
            ReadyCeiling::Development => include_str!("../../ceilings/development.toml"),
        };
        let accounts = format!("accounts = [{}]", toml::Value::from(account));
        let lines: Vec<&str> =
            text.lines().map(|line| if line.starts_with("accounts =") { &accounts } else { line }).collect();
        let path = folder.ceiling_path();
        let file = OpenOptions::new().write(true).create_new(true).mode(0o644).open(&path);
        let mut file = file.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))?;
        writeln!(file, "{}", lines.join("\n"))
    }
}
