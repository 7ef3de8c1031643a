//! Makes a hidden path truly absent, by rebuilding its read-only folder from the other entries.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs::{self, DirEntry};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;

use super::super::layout::{Layout, Writes};
use super::{attach, copy_tree, mount_scratch};
use crate::agent::account::{Account, agent_is_root};
use crate::agent::child::{Failure, Step, c_path};
use crate::agent::sys;

/// The most entries mounted back for one command, smallest folders first. Each costs a mount.
const MAX_ENTRIES: usize = 40;
/// The same for folders that the command reads through, where a stand-in would show up as an error.
const MAX_SEARCHED_ENTRIES: usize = 2_000;

pub struct Skeleton {
    path: CString,
    /// The real folder's owner and mode, as mount options.
    options: CString,
    entries: Vec<(CString, Kind)>,
}

enum Kind {
    Folder,
    File,
    Link(CString),
}

/// The skeletons to build, outer folders first. Every other hidden path gets a stand-in.
pub fn plan<'a>(layout: &'a Layout, account: &Account) -> io::Result<Vec<(&'a Path, Skeleton)>> {
    let folders: BTreeSet<&Path> = layout.hidden.keys().filter_map(|path| path.parent()).collect();
    let mut candidates = Vec::new();
    for folder in folders {
        let searched = layout.searched.iter().any(|root| folder.starts_with(root));
        if can_rebuild(folder, searched, layout, account) {
            let limit = if searched { MAX_SEARCHED_ENTRIES } else { MAX_ENTRIES };
            candidates.extend(visible_entries(folder, layout, limit).map(|entries| (folder, searched, entries)));
        }
    }
    candidates.sort_by_key(|(_, _, entries)| entries.len());

    let (mut room, mut searched_room) = (MAX_ENTRIES, MAX_SEARCHED_ENTRIES);
    let mut skeletons = Vec::new();
    for (folder, searched, entries) in candidates {
        let room = if searched { &mut searched_room } else { &mut room };
        if let Some(left) = room.checked_sub(entries.len()) {
            *room = left;
            skeletons.extend(Skeleton::of(folder, &entries).ok().map(|skeleton| (folder, skeleton)));
        }
    }
    skeletons.sort_by_key(|(folder, _)| *folder);
    Ok(skeletons)
}

fn can_rebuild(folder: &Path, searched: bool, layout: &Layout, account: &Account) -> bool {
    // A skeleton is a file system of its own, so `df` and `du -x` would give wrong answers about these.
    let is_home = folder == account.home || folder == Path::new("/root") || folder.parent() == Some(Path::new("/home"));
    let is_measured =
        layout.mount_table.is_mount_point(folder) || is_home && layout.writes == Writes::None && !searched;
    let has_access_list = || rustix::fs::getxattr(folder, "system.posix_acl_access", &mut [0u8; 0]).is_ok();
    folder.parent().is_some() && !layout.is_writable(folder) && !is_measured && !has_access_list()
}

/// None if there are more than `limit`, or if the folder cannot be listed.
fn visible_entries(folder: &Path, layout: &Layout, limit: usize) -> Option<Vec<DirEntry>> {
    let is_hidden = |entry: &DirEntry| layout.hidden.contains_key(&entry.path());
    let entries = fs::read_dir(folder).ok()?.filter(|entry| !entry.as_ref().is_ok_and(is_hidden));
    entries.take(limit + 1).collect::<io::Result<Vec<_>>>().ok().filter(|entries| entries.len() <= limit)
}

impl Skeleton {
    fn of(folder: &Path, entries: &[DirEntry]) -> io::Result<Self> {
        let real = folder.metadata()?;
        // A user namespace has no ids but the account's own.
        let owner = if agent_is_root() { format!(",uid={},gid={}", real.uid(), real.gid()) } else { String::new() };
        let describe = |entry: &DirEntry| {
            let kind = match entry.file_type()? {
                kind if kind.is_symlink() => Kind::Link(c_path(fs::read_link(entry.path())?)?),
                kind if kind.is_dir() => Kind::Folder,
                _ => Kind::File,
            };
            Ok((c_path(entry.file_name())?, kind))
        };
        Ok(Self {
            path: c_path(folder)?,
            options: CString::new(format!("mode={:o}{owner}", real.mode() & 0o7777))?,
            entries: entries.iter().map(describe).collect::<io::Result<_>>()?,
        })
    }

    /// Runs in the child.
    pub fn build(&self) -> Result<(), Failure<'_>> {
        self.rebuild().step_on("hide a path in", &self.path)
    }

    fn rebuild(&self) -> rustix::io::Result<()> {
        let real = self.open()?;
        mount_scratch(&self.path, &self.options)?;
        let copy = self.open()?;
        for (name, kind) in &self.entries {
            if let Kind::Link(target) = kind {
                rustix::fs::symlinkat(target, &copy, name)?;
                continue;
            }
            let tree = match copy_tree(&real, name) {
                Err(Errno::NOENT) => continue,
                other => other?,
            };
            match kind {
                Kind::Folder => rustix::fs::mkdirat(&copy, name, Mode::empty())?,
                _ => rustix::fs::mknodat(&copy, name, FileType::RegularFile, Mode::empty(), 0)?,
            }
            match attach(&tree, &copy, name) {
                // Deleted since it was copied.
                Err(Errno::NOENT) => {}
                other => other?,
            }
        }
        // Otherwise new files would vanish without a word.
        sys::make_read_only(&self.path, false)
    }

    fn open(&self) -> rustix::io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        rustix::fs::open(&self.path, flags, Mode::empty())
    }
}
