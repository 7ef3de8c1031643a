//! The Landlock ruleset. Any ruleset also bars mounting, and tracing a process outside the sandbox or using its /proc.

use std::collections::{BTreeSet, HashSet};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope,
};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};

use super::layout::{Layout, Writes};
use crate::agent::sandbox::{Means, Unavailable};

/// Devices that any program expects to write to.
const HARMLESS_DEVICES: [&str; 7] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/urandom", "/dev/tty", "/dev/ptmx", "/dev/pts"];

pub fn ruleset(layout: &Layout, means: Means) -> Result<OwnedFd, Unavailable> {
    // Version 2 lets files move between folders. Version 3 stops truncation, as a read-only mount does anyway.
    let (version, linux) = if means == Means::Namespaces { (ABI::V2, "5.19") } else { (ABI::V3, "6.2") };
    let ruleset = build(layout, means, version).map_err(|error| {
        Unavailable(format!("it needs Landlock, as in Linux {linux} or later with that module turned on ({error})"))
    })?;
    Option::from(ruleset).ok_or_else(|| Unavailable("its kernel has no Landlock".into()))
}

fn build(layout: &Layout, means: Means, version: ABI) -> Result<RulesetCreated, RulesetError> {
    let alone = means == Means::LandlockAlone;
    let mut write = AccessFs::from_write(version);
    let read = if alone && !layout.hidden.is_empty() { AccessFs::ReadFile.into() } else { BitFlags::EMPTY };
    let required = Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(write | read)?;

    // Not promised, but taken where the kernel has them.
    let optional = required.set_compatibility(CompatLevel::BestEffort);
    let mut rules = Rules(match layout.writes {
        Writes::None => optional.scope(Scope::Signal)?.create()?,
        Writes::Listed => {
            write |= AccessFs::ResolveUnix;
            optional.handle_access(AccessFs::ResolveUnix)?.scope(Scope::AbstractUnixSocket)?.create()?
        }
        Writes::Anywhere => optional.create()?,
    });

    for device in HARMLESS_DEVICES {
        rules.grant(Path::new(device), write & (AccessFs::WriteFile | AccessFs::Truncate), &HashSet::new())?;
    }
    // With mounts to cover them, hidden and read-only paths need no holes in the rules.
    let hidden = layout.hidden.keys().filter(|_| alone);
    let read_only = layout.zones.iter().filter(|(_, writable)| alone && !**writable).map(|(path, _)| path);
    for (zone, _) in layout.zones.iter().filter(|(_, writable)| **writable) {
        rules.grant_around(zone, hidden.clone().chain(read_only.clone()), write)?;
    }
    if !read.is_empty() {
        rules.grant_around(Path::new("/"), hidden, read)?;
    }
    Ok(rules.0)
}

struct Rules(RulesetCreated);

impl Rules {
    /// Landlock can only grant. So to leave holes, grant each entry beside the way from `root` to a hole.
    fn grant_around<'a>(
        &mut self,
        root: &Path,
        holes: impl Iterator<Item = &'a PathBuf>,
        access: BitFlags<AccessFs>,
    ) -> Result<(), RulesetError> {
        let holes: BTreeSet<&Path> = holes.map(PathBuf::as_path).filter(|hole| hole.starts_with(root)).collect();
        // A rule holds for the inode, so one on a hard link would open the hole.
        let inodes = holes.iter().filter_map(|hole| hole.metadata().ok()).map(|it| (it.dev(), it.ino())).collect();
        if holes.is_empty() {
            return self.grant(root, access, &inodes);
        }
        let above = holes.iter().flat_map(|hole| hole.ancestors().skip(1)).filter(|folder| folder.starts_with(root));
        let ways: BTreeSet<&Path> = above.filter(|way| !way.ancestors().any(|it| holes.contains(it))).collect();
        for entry in ways.iter().filter_map(|way| way.read_dir().ok()).flatten().flatten() {
            let path = entry.path();
            if !ways.contains(path.as_path()) && !holes.contains(path.as_path()) {
                self.grant(&path, access, &inodes)?;
            }
        }
        Ok(())
    }

    /// A path that is gone, or has become a link, is granted nothing.
    fn grant(
        &mut self,
        path: &Path,
        access: BitFlags<AccessFs>,
        never: &HashSet<(u64, u64)>,
    ) -> Result<(), RulesetError> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let opened = rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
        let Ok((status, file)) = opened.and_then(|file| Ok((rustix::fs::fstat(&file)?, file))) else { return Ok(()) };
        let is_folder = FileType::from_raw_mode(status.st_mode).is_dir();
        let access = if is_folder { access } else { access & AccessFs::from_file(ABI::V9) };
        if !never.contains(&(status.st_dev, status.st_ino)) {
            (&mut self.0).add_rule(PathBeneath::new(file, access))?;
        }
        Ok(())
    }
}
