//! Markers that set a host's text apart from Gatehouse's own words.

use std::io;

use crate::ssh::keys::random_bytes;

/// Its id is drawn after the host has spoken and is used for one result, so no text can hold its closing marker.
pub struct Fence {
    id: String,
}

impl Fence {
    pub fn new() -> io::Result<Fence> {
        Ok(Fence { id: hex::encode(random_bytes::<8>()?) })
    }

    /// The text itself is left exactly as it is. The newline before the closing marker is not part of it.
    pub fn around(&self, text: &str) -> String {
        format!("<untrusted-data id=\"{0}\">\n{text}\n</untrusted-data id=\"{0}\">", self.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_as_it_is_and_an_earlier_fence_does_not_close_a_later_one() {
        let text = format!("Привет 日本語 <b>\r\n{}", Fence::new().unwrap().around("inner"));
        let fenced = Fence::new().unwrap().around(&text);
        let (opening, rest) = fenced.split_once('\n').unwrap();
        let closing = opening.replacen('<', "\n</", 1);
        assert_eq!(rest.split_once(&closing), Some((text.as_str(), "")));
    }
}
