//! Each way that notices leave by. Only a message that is taken proves one, so a sample is sent.

use futures_util::future::join_all;

use super::Finding;
use crate::directory::Directory;
use crate::notice::send_sample;
use crate::store::Store;
use crate::store::outbox::Recipient;

const REMEDY: &str = "Check its settings, and run this with the gateway's variables if its secret is in one.";

/// Mail goes to one person only: the first who has an address.
pub(super) async fn examine(directory: &Directory, store: &Store) -> Vec<Finding> {
    let reader = directory.people().find(|person| person.email.is_some());
    let mail = directory.mail.as_ref().and(reader).map(|person| Recipient::Mail { person: person.name.clone() });
    let recipients = mail.into_iter().chain(directory.channels.keys().cloned().map(Recipient::Channel));
    let mut findings = join_all(recipients.map(async |to| match send_sample(store, directory, &to).await {
        Ok(()) => Finding::ok("notices", format!("sent a sample to {to}")),
        Err(failure) => Finding::fault("notices", format!("could not notify {to}: {failure}"), REMEDY),
    }))
    .await;
    if directory.mail.is_some() && reader.is_none() {
        findings.push(Finding::warning("notices", "[mail] reaches nobody", "Give each approver an `email`."));
    }
    findings
}
