//! Links to a held request on the approval page. They are signed, not stored, and hold only while it is pending.

use ring::hmac;

use crate::directory::{Actor, Directory, Web};
use crate::store::approvals::Item;

/// 128 bits, so that a link stays short enough for a text message.
const SIGNATURE_BYTES: usize = 16;

/// Whom a link was made for.
pub enum Bearer {
    Person(Actor),
    /// Anybody in a chat room, who has yet to prove who they are.
    Room,
}

/// The link with which this person sees and rejects the request, and approves it with a second factor.
pub fn personal(directory: &Directory, item: &Item, person: &str) -> Option<String> {
    let (web, caller) = (directory.web.as_ref()?, directory.caller(person)?);
    // In hexadecimal, since a name may hold characters that are markup in a chat.
    Some(format!("{}{}", link(web, item, &caller.identity), hex::encode(person)))
}

/// A link that names no approver, and shows nothing until one has proved who they are.
pub fn shared(directory: &Directory, item: &Item) -> Option<String> {
    Some(link(directory.web.as_ref()?, item, ""))
}

/// Reads the last part of a link. None if it was not made for this request, or if its person is gone.
pub fn bearer(directory: &Directory, item: &Item, token: &str) -> Option<Bearer> {
    let token = hex::decode(token).ok()?;
    let (given, name) = token.split_at_checked(SIGNATURE_BYTES)?;
    let (identity, bearer) = match str::from_utf8(name).ok()? {
        "" => ("", Bearer::Room),
        name => (directory.caller(name)?.identity.as_str(), Bearer::Person(directory.actor(name)?)),
    };
    let expected = signature(directory.web.as_ref()?, item, identity);
    bool::from(subtle::ConstantTimeEq::ct_eq(given, &expected)).then_some(bearer)
}

fn link(web: &Web, item: &Item, identity: &str) -> String {
    format!("{}/r/{}/{}", web.origin(), item.id, hex::encode(signature(web, item, identity)))
}

fn signature(web: &Web, item: &Item, identity: &str) -> Vec<u8> {
    let signed = format!("link\n{}\n{}\n{}\n{identity}", item.id, item.fingerprint, item.expires.as_millisecond());
    hmac::sign(&web.signing_key, signed.as_bytes()).as_ref().iter().take(SIGNATURE_BYTES).copied().collect()
}
