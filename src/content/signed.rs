//! Statements that the gateway signs, as one word of text that can be pasted anywhere.

use std::io;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use russh::keys::signature::{Signer, Verifier};
use russh::keys::ssh_key::Signature;
use russh::keys::{Algorithm, PrivateKey, PublicKey};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub trait Signed: Serialize + DeserializeOwned {
    /// It is signed too, so that one kind of statement cannot pass for another.
    const PREFIX: &str;

    fn sign(&self, key: &PrivateKey) -> io::Result<String> {
        let signed =
            Self::PREFIX.to_owned() + &URL_SAFE_NO_PAD.encode(postcard::to_stdvec(self).map_err(io::Error::other)?);
        let signature: Signature = Signer::try_sign(key, signed.as_bytes()).map_err(io::Error::other)?;
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature.as_bytes())))
    }

    /// None unless this key signed exactly this text.
    fn verify(text: &str, key: &PublicKey) -> Option<Self> {
        let text: String = text.split_whitespace().collect();
        let (signed, signature) = text.rsplit_once('.')?;
        let signature = Signature::new(Algorithm::Ed25519, URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?;
        Verifier::verify(key, signed.as_bytes(), &signature).ok()?;
        postcard::from_bytes(&URL_SAFE_NO_PAD.decode(signed.strip_prefix(Self::PREFIX)?).ok()?).ok()
    }
}
