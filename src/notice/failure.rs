//! Why a message was not sent, in words that are safe to log.

use std::time::Duration;

use crate::content::MASK;
use crate::text::visible;

const MAX_CAUSE_CHARACTERS: usize = 300;
/// A word that shares this many characters with a secret may be a piece of it.
const TELLING_LENGTH: usize = 6;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Another try may work, after at least this wait.
    #[error("{cause}")]
    Passing { cause: String, wait: Duration },
    #[error("{0}")]
    Lasting(String),
}

impl Failure {
    pub(super) fn passing(cause: impl ToString) -> Failure {
        Failure::Passing { cause: cause.to_string(), wait: Duration::ZERO }
    }

    pub(super) fn lasting(cause: impl ToString) -> Failure {
        Failure::Lasting(cause.to_string())
    }
}

/// A service's own words, which may echo our secrets whole, in part or escaped.
pub(super) fn without_secrets(words: &str, secrets: &[String]) -> String {
    let words = secrets.iter().fold(words.to_owned(), |words, secret| words.replace(secret, MASK));
    let is_telling = |word: &str| {
        let is_in = |piece: &[u8], secret: &String| secret.as_bytes().windows(TELLING_LENGTH).any(|own| own == piece);
        word.as_bytes().windows(TELLING_LENGTH).any(|piece| secrets.iter().any(|secret| is_in(piece, secret)))
    };
    let words = words.split_whitespace().take(MAX_CAUSE_CHARACTERS);
    let kept: Vec<_> = words.map(|word| if is_telling(word) { MASK } else { word }).collect();
    visible(&kept.join(" ")).chars().take(MAX_CAUSE_CHARACTERS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_echo_of_a_secret_is_masked_and_the_rest_is_kept() {
        let secrets = ["123456:AbCd/EfGhIj".to_owned(), "pw 1".to_owned()];
        for echo in ["/bot123456:AbCd/EfGhIj/send", "123456%3AAbCd%2FEfGhIj", "EfGhIj...", "pw 1"] {
            let said = without_secrets(&format!("Cannot\r\nPOST {echo} \x1b"), &secrets);
            assert!(said.starts_with("Cannot POST ") && said.ends_with(" ⟨U+001B⟩") && said.contains(MASK), "{said}");
            assert!(!["123456", "AbCd", "GhIj", "pw 1"].iter().any(|piece| said.contains(piece)), "{said}");
        }
    }
}
