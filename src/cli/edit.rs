//! Changing gatehouse.toml, with its comments and layout kept.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};

use toml_edit::{DocumentMut, Item, Table, Value};

use super::{Failure, running};
use crate::directory::{Directory, Home, Name};
use crate::toml_file;

/// The keys of a new entry. One without a value is left out.
#[derive(Default)]
pub(super) struct Entry(Table);

impl Entry {
    pub fn text(mut self, key: &str, value: Option<impl ToString>) -> Entry {
        self.0.extend(value.map(|value| (key, toml_edit::value(value.to_string()))));
        self
    }

    pub fn list(mut self, key: &str, values: impl IntoIterator<Item = impl ToString>) -> Entry {
        let values: toml_edit::Array = values.into_iter().map(|value| value.to_string()).collect();
        self.0.extend((!values.is_empty()).then_some((key, Value::from(values))));
        self
    }
}

/// Adds `[SECTION.NAME]` for each entry, all or none, and has a running gateway reload.
pub(super) async fn add(home: &Home, section: &str, entries: Vec<(Name, Entry)>) -> Result<Directory, Failure> {
    let one_editor = File::open(home.folder("")?)?;
    one_editor.lock()?;
    let mut document = read(home)?;
    let new_section = || {
        let mut table = Table::new();
        table.set_implicit(true);
        Item::Table(table)
    };
    let table = document.entry(section).or_insert_with(new_section).as_table_like_mut();
    let table = table.ok_or_else(|| Failure::Other(format!("`{section}` in gatehouse.toml is not a table")))?;
    for (name, Entry(entry)) in entries {
        if table.insert(name.as_str(), Item::Table(entry)).is_some() {
            return Err(Failure::Other(format!("[{section}.{name}] is already in {}", home.config().display())));
        }
    }
    let text = document.to_string();
    let directory =
        Directory::parse(home, &text).map_err(|error| Failure::Other(format!("nothing was added: {error}")))?;
    write(home, &text)?;
    running::reload(home).await?;
    Ok(directory)
}

/// The directory as it is, which in a new home is empty.
pub(super) fn current(home: &Home) -> io::Result<Directory> {
    Directory::parse(home, &text_of(home)?)
}

/// Replaces the file in one step, so that a reader or a crash never finds half of it.
pub(super) fn write(home: &Home, text: &str) -> io::Result<()> {
    // It may be a link into the operator's own repository.
    let path = home.config().canonicalize().unwrap_or_else(|_| home.config());
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(home.path()))?;
    if let Ok(old) = path.metadata() {
        fchown(draft.as_file(), Some(old.uid()), Some(old.gid()))?;
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(())
}

fn read(home: &Home) -> io::Result<DocumentMut> {
    let text = text_of(home)?;
    // For the usual message, with its line, if the file is not TOML.
    toml_file::parse::<toml::Table>(&home.config().display().to_string(), &text).map_err(io::Error::other)?;
    text.parse().map_err(io::Error::other)
}

fn text_of(home: &Home) -> io::Result<String> {
    if home.config().try_exists()? {
        toml_file::read(home.config()).map_err(io::Error::other)
    } else {
        Ok(String::new())
    }
}
