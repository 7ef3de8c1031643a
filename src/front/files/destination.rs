//! Tells where a transfer is going, so that one approval can cover it. SFTP itself has no word for that.

use bytes::Bytes;

use crate::gate::Extent;
use crate::sftp::{self, Located, Request};

/// What the client last looked at. scp and sftp look at their destination before they write to it.
#[derive(Default)]
pub(super) struct Destination {
    path: Option<Bytes>,
    folder: Option<Bytes>,
    /// The client asked about `folder` itself, rather than just where it is.
    examined: bool,
}

impl Destination {
    pub fn observe(&mut self, request: &Request, located: &Located) {
        if let Request::Stat { .. } | Request::RealPath { .. } | Request::OpenDir { .. } = request {
            self.path = Some(located.path.clone());
            if located.attributes.is_some_and(|it| it.is_folder()) {
                self.folder = Some(located.path.clone());
                self.examined = !matches!(request, Request::RealPath { .. });
            }
        }
    }

    /// What to ask an approval for, if `request` needs one for `path`. A wrong guess is safe: the approver is told.
    pub fn extent(&self, request: &Request, path: &Bytes) -> Extent {
        let text = |path| sftp::policy_path(path);
        let folder = self.folder.clone().filter(|folder| *folder == sftp::split(path).0);
        match request {
            Request::Rename { from, to, .. } => Extent::Once(format!("it renames {} to {}", text(from), text(to))),
            Request::HardLink { from, to } => Extent::Once(format!("it links {} as {}", text(from), text(to))),
            Request::Symlink { target, .. } => Extent::Once(format!("it makes a link to {}", text(target))),
            Request::MakeDir { .. } => Extent::Tree(folder.filter(|_| self.examined).unwrap_or_else(|| path.clone())),
            Request::OpenDir { .. } => Extent::Tree(path.clone()),
            Request::Open { .. } | Request::Remove { .. } if self.path.as_ref() != Some(path) => {
                folder.map_or_else(|| Extent::Path(path.clone()), Extent::Tree)
            }
            _ => Extent::Path(path.clone()),
        }
    }
}
