//! Noticing that a tunnel carries SSH, which would be a way round the gateway.

/// How far into a stream a proxy's preamble may put the version line.
const WINDOW: usize = 2048;
const VERSION: &[u8] = b"SSH-";

/// Watches the start of one direction of a stream.
#[derive(Default)]
pub(super) struct Sniffer {
    start: Vec<u8>,
}

impl Sniffer {
    /// Whether the stream is SSH, given these further bytes. They must not be passed on if it is.
    pub fn finds_ssh(&mut self, data: &[u8]) -> bool {
        if self.start.len() == WINDOW {
            return false;
        }
        self.start.extend(data.iter().take(WINDOW - self.start.len()));
        let start = self.start.as_slice();
        let inner = match start {
            _ if start.starts_with(b"CONNECT ") => after(start, b"\r\n\r\n"),
            // SOCKS: whatever follows its few bytes of binary preamble.
            [4 | 5, ..] => find(start, b"SSH-2.0-"),
            _ => Some(start),
        };
        inner.is_some_and(|inner| inner.starts_with(VERSION))
    }
}

fn find<'a>(text: &'a [u8], mark: &[u8]) -> Option<&'a [u8]> {
    text.get(text.windows(mark.len()).position(|window| window == mark)?..)
}

fn after<'a>(text: &'a [u8], mark: &[u8]) -> Option<&'a [u8]> {
    find(text, mark)?.get(mark.len()..)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ssh_is_found_however_it_is_cut_up_and_text_about_it_is_not() {
        for (stream, is_ssh) in [
            (&b"SSH-2.0-OpenSSH_9.2\r\n"[..], true),
            (b"SSH-1.99-x\r\n", true),
            (b"CONNECT db1:22 HTTP/1.0\r\n\r\nSSH-2.0-x\r\n", true),
            (b"\x05\x01\x00\x05\x01\x00\x01\x7f\0\0\x01\0\x16SSH-2.0-x\r\n", true),
            (b"HTTP/1.1 200 OK\r\n\r\nSSH-2.0-OpenSSH is what it said", false),
            (b"POST /notes HTTP/1.1\r\n\r\nSSH-2.0-x", false),
            (b"CONNECT example.com:443 HTTP/1.0\r\n\r\n\x16\x03\x01", false),
        ] {
            for size in 1..=stream.len() {
                let mut sniffer = Sniffer::default();
                assert_eq!(stream.chunks(size).any(|chunk| sniffer.finds_ssh(chunk)), is_ssh, "{stream:?} by {size}");
            }
        }
    }
}
