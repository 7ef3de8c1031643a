//! The names on the Host lines of an ssh_config. ssh can say what a name means, but cannot list them.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

const SYSTEM_FOLDER: &str = "/etc/ssh";

#[derive(Default)]
pub(super) struct Listing {
    /// In the order of the files. One may come twice.
    pub names: Vec<String>,
    /// Patterns, other than `*`, that stand for hosts which the files may not name.
    pub wildcards: Vec<String>,
    read: HashSet<PathBuf>,
}

impl Listing {
    /// Reads the files that ssh would, with or without `-F`.
    pub fn read(file: Option<&Path>, home: &Path) -> io::Result<Listing> {
        let (mut listing, own, system) = (Listing::default(), home.join(".ssh"), Path::new(SYSTEM_FOLDER));
        match file {
            Some(file) => listing.add_file(file, &own, home)?,
            None => {
                for (file, folder) in [(own.join("config"), own.as_path()), (system.join("ssh_config"), system)] {
                    if file.exists() {
                        listing.add_file(&file, folder, home)?;
                    }
                }
            }
        }
        Ok(listing)
    }

    /// A relative Include is looked for in `folder`.
    fn add_file(&mut self, file: &Path, folder: &Path, home: &Path) -> io::Result<()> {
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", file.display()));
        if !self.read.insert(file.canonicalize().map_err(named)?) {
            return Ok(());
        }
        for (keyword, words) in String::from_utf8_lossy(&std::fs::read(file).map_err(named)?).lines().map(split) {
            for word in words.into_iter().filter(|word| !word.is_empty() && !word.starts_with('!')) {
                match keyword.as_str() {
                    "host" if !is_wildcard(&word) => self.names.push(word),
                    "host" if word != "*" && !self.wildcards.contains(&word) => self.wildcards.push(word),
                    "include" => {
                        included(&word, folder, home).try_for_each(|file| self.add_file(&file, folder, home))?;
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

pub(super) fn is_wildcard(pattern: &str) -> bool {
    pattern.contains(['*', '?'])
}

/// The keyword in lower case, and its arguments. ssh itself will report a line that is wrong.
fn split(line: &str) -> (String, Vec<String>) {
    let (keyword, rest) = line.trim().split_once([' ', '\t', '=']).unwrap_or_default();
    let words = shell_words::split(rest.trim_start_matches([' ', '\t', '=']));
    (keyword.to_ascii_lowercase(), words.unwrap_or_default())
}

fn included(pattern: &str, folder: &Path, home: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let (base, rest) = pattern.strip_prefix("~/").map_or((folder, pattern), |rest| (home, rest));
    let pattern = Path::new(&glob::Pattern::escape(&base.to_string_lossy())).join(rest);
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    glob::glob_with(&pattern.to_string_lossy(), options).into_iter().flatten().flatten().filter(|path| path.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_found_however_the_lines_are_written_and_through_every_include() {
        let home = tempfile::Builder::new().prefix("a [home]").tempdir().unwrap();
        std::fs::create_dir_all(home.path().join(".ssh/conf.d")).unwrap();
        for (file, text) in [
            ("config", "# Host no\nHost a \"b\" # no\r\n\thOsT=c *.prod !no *\nInclude conf.d/* ~/more missing\n"),
            (".ssh/conf.d/1", "Host = d\n  HostName no\nInclude ~/config\n"),
            (".ssh/conf.d/.swap", "Host no\n"),
            ("more", "Match host no\nHost\te db?"),
        ] {
            std::fs::write(home.path().join(file), text).unwrap();
        }
        let listing = Listing::read(Some(&home.path().join("config")), home.path()).unwrap();
        assert_eq!(listing.names, ["a", "b", "c", "d", "e"]);
        assert_eq!(listing.wildcards, ["*.prod", "db?"]);
    }
}
