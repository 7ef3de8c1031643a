//! The other paths at which a file appears, because its file system is mounted more than once.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::paths::{self, Entry, Trail};

pub struct MountTable(Vec<Mount>);

struct Mount {
    device: Vec<u8>,
    /// The folder of the file system that is mounted.
    root: PathBuf,
    at: PathBuf,
}

impl MountTable {
    pub fn read() -> io::Result<Self> {
        let path = Path::new("/proc/self/mountinfo");
        let mut text = Vec::with_capacity(16 * 1024);
        let read = std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut text));
        read.map_err(|error| paths::unreadable(path, &error))?;
        Ok(Self(text.split(|byte| *byte == b'\n').filter_map(Mount::parse).collect()))
    }

    pub fn is_mount_point(&self, path: &Path) -> bool {
        self.0.iter().any(|mount| mount.at.as_os_str() == path.as_os_str())
    }

    /// Where else `entry`, or a part of it, can be reached.
    pub fn aliases(&self, entry: &Entry) -> io::Result<Vec<Trail>> {
        let holders = self.0.iter().filter_map(|mount| Some((mount, entry.path.strip_prefix(&mount.at).ok()?)));
        let Some((holder, inside)) = holders.max_by_key(|(mount, _)| mount.at.as_os_str().len()) else {
            return Ok(Vec::new());
        };
        let in_file_system = holder.root.join(inside);
        let mut aliases = Vec::new();
        for other in self.0.iter().filter(|other| other.device == holder.device && other.at != holder.at) {
            let (alias, original) = if let Ok(rest) = in_file_system.strip_prefix(&other.root) {
                (other.at.join(rest), entry.path.clone())
            } else if let Ok(rest) = other.root.strip_prefix(&in_file_system) {
                (other.at.clone(), entry.path.join(rest))
            } else {
                continue;
            };
            // A later mount may have covered the alias with something else.
            let identity = |path: PathBuf| {
                Entry::at(path.components().collect()).ok().map(|it| (it.metadata.dev(), it.metadata.ino()))
            };
            if identity(original).is_none_or(|original| identity(alias.clone()) == Some(original)) {
                aliases.push(paths::follow(&alias)?);
            }
        }
        Ok(aliases)
    }
}

impl Mount {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|byte| *byte == b' ').skip(2);
        Some(Self { device: fields.next()?.to_vec(), root: unescape(fields.next()?), at: unescape(fields.next()?) })
    }
}

/// The kernel writes white space and backslashes as three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        field = match field {
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', rest @ ..] => {
                bytes.push((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                rest
            }
            [] => return OsString::from_vec(bytes).into(),
        };
    }
}
