//! A folder's entries as SFTP lists them, without the hidden ones.

use std::collections::HashMap;
use std::fs::{Metadata, ReadDir};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use nix::unistd::{Group, User};
use rustix::fs::{FileType, Mode, OFlags};

use super::exact;
use crate::agent::disk::attributes_of;
use crate::policy::Files;
use crate::sftp::{self, Builder, Code, Fields, Name, Reply, Status};

/// With the longest names, this many still fit in a packet.
const ENTRIES_PER_REPLY: usize = 256;
/// Ids that one request may ask the names of. A listing has no more.
const MAX_IDS: usize = 1024;

pub struct Folder {
    path: Bytes,
    entries: ReadDir,
}

impl Folder {
    pub fn open(path: Bytes) -> Result<Self, Status> {
        let held = exact::open(&path, OFlags::PATH | OFlags::DIRECTORY, Mode::empty())?;
        Ok(Self { entries: std::fs::read_dir(format!("/proc/thread-self/fd/{}", held.as_raw_fd()))?, path })
    }

    pub fn next(&mut self, files: &Files, owners: &mut Owners) -> Result<Reply, Status> {
        let mut names = Vec::new();
        while names.len() < ENTRIES_PER_REPLY
            && let Some(entry) = self.entries.next().transpose()?
        {
            let name = Bytes::from(entry.file_name().into_vec());
            // An entry may be gone by now.
            if let (false, Ok(status)) = (sftp::hides(files, &sftp::child(&self.path, &name)), entry.metadata()) {
                let long = [owners.describe(&status).as_bytes(), &name].concat().into();
                names.push(Name { name, long, attributes: attributes_of(&status) });
            }
        }
        if names.is_empty() { Err(Status::new(Code::Eof, "End of file")) } else { Ok(Reply::Names(names)) }
    }
}

/// The names of users and groups, each looked up once.
#[derive(Default)]
pub struct Owners {
    users: HashMap<u32, String>,
    groups: HashMap<u32, String>,
}

impl Owners {
    /// An id that has no name gets an empty one.
    pub fn by_id(&self, users: Bytes, groups: Bytes) -> Reply {
        let list = |ids, name: fn(u32) -> Option<String>| {
            let mut ids = Fields(ids);
            let names = std::iter::from_fn(|| ids.u32().ok()).take(MAX_IDS).map(|id| name(id).unwrap_or_default());
            names.fold(Builder::default(), Builder::string).into_fields()
        };
        Reply::Extended(Builder::default().string(list(users, user)).string(list(groups, group)).into_fields())
    }

    /// A line of `ls -l`, up to the name.
    fn describe(&mut self, status: &Metadata) -> String {
        let (uid, gid) = (status.uid(), status.gid());
        let user = self.users.entry(uid).or_insert_with(|| user(uid).unwrap_or_else(|| uid.to_string()));
        let group = self.groups.entry(gid).or_insert_with(|| group(gid).unwrap_or_else(|| gid.to_string()));
        let (mode, links, size) = (mode_text(status.mode()), status.nlink(), status.len());
        format!("{mode}  {links:>3} {user:<8} {group:<8} {size:>8} {} ", date_text(status.mtime(), SystemTime::now()))
    }
}

fn user(id: u32) -> Option<String> {
    Some(User::from_uid(id.into()).ok()??.name)
}

fn group(id: u32) -> Option<String> {
    Some(Group::from_gid(id.into()).ok()??.name)
}

fn mode_text(mode: u32) -> String {
    let kind = match FileType::from_raw_mode(mode) {
        FileType::Directory => 'd',
        FileType::Symlink => 'l',
        FileType::Fifo => 'p',
        FileType::Socket => 's',
        FileType::CharacterDevice => 'c',
        FileType::BlockDevice => 'b',
        FileType::RegularFile | FileType::Unknown => '-',
    };
    let rights = [(6, 0o4000, 's'), (3, 0o2000, 's'), (0, 0o1000, 't')].map(|(shift, special, letter)| {
        let has = |bit: u32| mode >> shift & bit != 0;
        let last = match (mode & special != 0, has(1)) {
            (true, true) => letter,
            (true, false) => letter.to_ascii_uppercase(),
            (false, true) => 'x',
            (false, false) => '-',
        };
        [if has(4) { 'r' } else { '-' }, if has(2) { 'w' } else { '-' }, last]
    });
    std::iter::once(kind).chain(rights.into_iter().flatten()).collect()
}

/// In UTC: the time of day for the last half year, otherwise the year.
fn date_text(seconds: i64, now: SystemTime) -> String {
    const MONTHS: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
    const HALF_A_YEAR: Duration = Duration::from_secs(182 * 24 * 3600);
    let time = UNIX_EPOCH + Duration::from_secs(seconds.clamp(0, u32::MAX.into()).unsigned_abs());
    let stamp = humantime::format_rfc3339_seconds(time).to_string();
    let part = |range| stamp.get::<std::ops::Range<usize>>(range).unwrap_or_default();
    let month = part(5..7).parse().ok().and_then(|month: usize| MONTHS.get(month.checked_sub(1)?)).unwrap_or(&"");
    let is_recent = now.duration_since(time).is_ok_and(|age| age < HALF_A_YEAR);
    format!("{month} {:>2} {:>5}", part(8..10).trim_start_matches('0'), part(if is_recent { 11..16 } else { 0..4 }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modes_and_dates_read_as_in_ls() {
        assert_eq!([0o100644, 0o041777, 0o106640].map(mode_text), ["-rw-r--r--", "drwxrwxrwt", "-rwSr-S---"]);
        let now = UNIX_EPOCH + Duration::from_secs(1_700_000_000);
        assert_eq!([1_699_000_000, 86_400].map(|time| date_text(time, now)), ["Nov  3 08:26", "Jan  2  1970"]);
    }
}
