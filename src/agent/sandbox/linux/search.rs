//! Walks folders for what must be hidden but has no fixed path: secret names, and disks.

use std::collections::HashSet;
use std::fs::{self, DirEntry};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::paths::{self, NamePattern, Trail};

/// The most entries looked at for one command: about a second's work.
pub const MAX_SEARCHED: usize = 1_000_000;

/// The kernel makes up their contents, so they hold no file of a user's.
const KERNEL_FOLDERS: [&str; 2] = ["/proc", "/sys"];

/// Character devices that pass commands to a disk.
const DISK_CONTROLLERS: [&str; 5] = ["sg*", "nvme*", "ng*", "mtd*", "*:*:*:*"];

/// Finds `names` beneath `roots`, which are free of links. Follows links, as the command might.
pub fn names(roots: &[PathBuf], names: &[String], limit: usize) -> io::Result<Vec<Trail>> {
    let patterns: Vec<_> = names.iter().map(|name| NamePattern::new(name)).collect();
    let is_secret = |path: &Path| path.file_name().is_some_and(|name| patterns.iter().any(|it| it.matches(name)));
    let mut found = Vec::new();
    let mut seen = HashSet::new();
    let mut count = 0;
    for root in roots {
        let mut pending = vec![root.clone()];
        while let Some(path) = pending.pop() {
            if is_secret(&path) {
                found.push(paths::follow(&path)?);
                continue;
            }
            if KERNEL_FOLDERS.iter().any(|folder| path.starts_with(folder)) || !seen.insert(path.clone()) {
                continue;
            }
            for entry in entries(&path, &mut found)? {
                count += 1;
                if count > limit {
                    return Err(io::Error::other(format!(
                        "{} holds more than {limit} entries, too many to search for secrets; name a smaller folder",
                        root.display()
                    )));
                }
                let (entry, kind) = entry.and_then(|entry| entry.file_type().map(|kind| (entry, kind)))?;
                if kind.is_dir() || is_secret(entry.file_name().as_ref()) {
                    pending.push(entry.path());
                } else if kind.is_symlink() {
                    pending.extend(fs::canonicalize(entry.path()));
                }
            }
        }
    }
    Ok(found)
}

/// The device files through which a disk, and so every file on it, can be read.
pub fn disks() -> io::Result<Vec<PathBuf>> {
    let controllers = DISK_CONTROLLERS.map(NamePattern::new);
    let mut disks = Vec::new();
    let mut pending = vec![PathBuf::from("/dev")];
    while let Some(folder) = pending.pop() {
        for entry in entries(&folder, &mut Vec::new())? {
            let (entry, kind) = entry.and_then(|entry| entry.file_type().map(|kind| (entry, kind)))?;
            let name = entry.file_name();
            if kind.is_block_device() || kind.is_char_device() && controllers.iter().any(|it| it.matches(&name)) {
                disks.push(entry.path());
            } else if kind.is_dir() && !["shm", "pts", "mqueue", "disk", "char"].iter().any(|other| name == *other) {
                pending.push(entry.path());
            }
        }
    }
    Ok(disks)
}

/// Nothing for what is no folder. One that may not be listed is added to `barred`.
fn entries(folder: &Path, barred: &mut Vec<Trail>) -> io::Result<impl Iterator<Item = io::Result<DirEntry>> + use<>> {
    let entries = match fs::read_dir(folder) {
        Ok(entries) => Some(entries),
        Err(error) if paths::is_absence(&error) => None,
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            barred.push(paths::follow(folder)?.barred());
            None
        }
        Err(error) => return Err(paths::unreadable(folder, &error)),
    };
    Ok(entries.into_iter().flatten())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_past_the_limit_is_refused_by_name() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["a", "b", ".env"] {
            fs::write(folder.path().join(name), "").unwrap();
        }
        let search = |limit| names(&[folder.path().to_owned()], &[".env".into()], limit);
        assert_eq!(search(3).unwrap().len(), 1);
        let error = search(2).err().unwrap().to_string();
        assert!(error.starts_with(&format!("{} holds more than 2 entries", folder.path().display())), "{error}");
    }
}
