//! Noticing that a tunnel carries SSH, which would be a way round the gateway.

/// How far into a stream a proxy's preamble may put the version line.
const WINDOW: usize = 64 << 10;
const VERSION: &[u8] = b"SSH-";
/// The longest version line, and the start of the packet after it.
const OPENING_BYTES: usize = 255 + 6;
const KEXINIT: u8 = 20;

/// Watches the start of one direction of a stream.
#[derive(Default)]
pub(super) struct Sniffer {
    seen: usize,
    /// The last bytes, in which an opening may have begun.
    tail: Vec<u8>,
}

impl Sniffer {
    /// Whether the stream is SSH, given these further bytes. They must not be passed on if it is.
    pub fn finds_ssh(&mut self, data: &[u8]) -> bool {
        let Some(data @ [_, ..]) = data.get(..data.len().min(WINDOW - self.seen)) else { return false };
        let text = [&self.tail, data].concat();
        self.seen += data.len();
        self.tail = text.get(text.len().saturating_sub(OPENING_BYTES)..).unwrap_or_default().to_vec();
        let mut from_each_byte = (0..text.len()).filter_map(|at| text.get(at..));
        self.seen == text.len() && text.starts_with(VERSION) || from_each_byte.any(is_opening)
    }
}

/// A version line and then a key exchange's first packet, which no text about SSH holds, whatever proxy came before.
fn is_opening(text: &[u8]) -> bool {
    text.starts_with(VERSION) && {
        let line_end = text.iter().take(OPENING_BYTES).position(|byte| *byte == b'\n');
        matches!(line_end.and_then(|end| text.get(end..)), Some([b'\n', 0, 0, _, _, _, KEXINIT, ..]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ssh_is_found_however_it_is_cut_up_and_text_about_it_is_not() {
        let behind = |preamble: &[u8]| [preamble, b"SSH-2.0-x\r\n\0\0\x06\x14\x04\x14"].concat();
        for (stream, is_ssh) in [
            (b"SSH-2.0-OpenSSH_9.2\r\n".to_vec(), true),
            (b"SSH-1.99-x\r\n".to_vec(), true),
            (behind(b"connect db1:22 HTTP/1.0\n\n"), true),
            (behind(b"HTTP/1.1 200 Connection established\r\n\r\n"), true),
            (behind(b"\x05\x01\x00\x05\x01\x00\x01\x7f\0\0\x01\0\x16"), true),
            (behind(&[b'h'; 600]), true),
            (b"HTTP/1.1 200 OK\r\n\r\nSSH-2.0-OpenSSH\nis what it said".to_vec(), false),
            ([&[b'h'; 600][..], &b"SSH-".repeat(100)].concat(), false),
            (b"CONNECT example.com:443 HTTP/1.0\r\n\r\n\x16\x03\x01".to_vec(), false),
        ] {
            for size in 1..=stream.len() {
                let mut sniffer = Sniffer::default();
                assert_eq!(stream.chunks(size).any(|chunk| sniffer.finds_ssh(chunk)), is_ssh, "{stream:?} by {size}");
            }
        }
    }
}
