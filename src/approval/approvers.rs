//! Who may see a held request, and who may approve it.

use crate::directory::{Caller, Person};
use crate::policy::Approvers;
use crate::store::approvals::Held;

pub fn may_approve(person: &Person, request: &Held) -> bool {
    let answers_for_it = request.entry.owner.as_ref() == Some(&person.name);
    match request.approvers {
        Approvers::Connector => answers_for_it || person.is_admin(),
        Approvers::Admins => person.is_admin(),
        Approvers::Others => person.is_admin() && !answers_for_it,
    }
}

/// Whoever asked, whoever answers for them, and the approvers.
pub fn may_see(caller: &Caller, request: &Held) -> bool {
    [&request.entry.caller, &request.entry.owner].into_iter().flatten().any(|name| *name == caller.name)
        || caller.as_person().is_some_and(|person| may_approve(person, request))
}
