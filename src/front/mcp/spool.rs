//! One stream of a command's output in bounded memory: its start and its latest part.

use std::ops::Range;

use super::reply::whole_characters;

pub(super) struct Spool {
    bytes: Vec<u8>,
    /// Where in `bytes` the start ends, and how many bytes were dropped there.
    gap_at: usize,
    dropped: u64,
    /// At least this much of each end is kept.
    keep: usize,
}

impl Spool {
    pub fn new(keep: usize) -> Spool {
        Spool { bytes: Vec::new(), gap_at: keep, dropped: 0, keep }
    }

    pub fn push(&mut self, data: &[u8]) {
        self.bytes.extend_from_slice(data);
        // Dropping in large steps keeps the cost linear.
        if self.bytes.len() > self.gap_at + 2 * self.keep {
            let excess = self.bytes.len() - self.gap_at - self.keep;
            self.bytes.drain(self.gap_at..self.gap_at + excess);
            self.dropped += excess as u64;
        }
    }

    /// All that the stream has carried.
    pub fn total(&self) -> u64 {
        self.bytes.len() as u64 + self.dropped
    }

    pub fn kept(&self) -> &[u8] {
        &self.bytes
    }

    /// Takes a part of `kept` out, as if the stream had never carried it.
    pub fn cut(&mut self, part: Range<usize>) {
        self.gap_at -= part.end.min(self.gap_at) - part.start.min(self.gap_at);
        self.bytes.drain(part);
    }

    /// At most `limit` bytes that follow each other, from the first kept one at or after `offset`, and where that is.
    pub fn read(&self, offset: u64, limit: usize) -> (u64, &[u8]) {
        let split = if self.dropped == 0 { self.bytes.len() } else { self.gap_at };
        let (start, latest) = self.bytes.split_at(split);
        let (begins, part) = if offset < split as u64 { (0, start) } else { (split as u64 + self.dropped, latest) };
        let offset = offset.clamp(begins, self.total());
        let rest = part.get((offset - begins) as usize..).unwrap_or_default();
        (offset, rest.get(..limit).unwrap_or(rest))
    }

    /// All of it if that is within `limit`, and otherwise its start and its end, cut between characters.
    pub fn ends(&self, limit: usize) -> (&[u8], Option<&[u8]>) {
        if self.total() <= limit as u64 && self.dropped == 0 {
            return (&self.bytes, None);
        }
        let (_, end) = self.read(self.total().saturating_sub(limit as u64 / 2).max(self.gap_end()), limit / 2);
        let continuing = end.iter().take(3).take_while(|byte| **byte & 0xC0 == 0x80).count();
        (whole_characters(self.read(0, limit / 2).1), end.get(continuing..))
    }

    fn gap_end(&self) -> u64 {
        if self.dropped == 0 { 0 } else { self.gap_at as u64 + self.dropped }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_that_is_read_stands_at_its_offset_and_both_ends_are_kept() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..500 {
            let (mut spool, mut all) = (Spool::new(16), Vec::new());
            for _ in 0..random.usize(..12) {
                let data: Vec<u8> = (0..random.usize(..30)).map(|_| random.u8(..128)).collect();
                spool.push(&data);
                all.extend(data);
            }
            let cut = random.usize(..=all.len().min(8));
            spool.cut(0..cut);
            all.drain(..cut);
            assert!(spool.total() == all.len() as u64 && spool.kept().len() <= 48);
            let (mut offset, mut read) = (0, 0);
            while offset < spool.total() {
                let (at, page) = spool.read(offset, random.usize(1..20));
                assert!(at >= offset && !page.is_empty() && all[at as usize..].starts_with(page));
                (offset, read) = (at + page.len() as u64, read + page.len());
            }
            assert_eq!(read, spool.kept().len());
            match spool.ends(16) {
                (whole, None) => assert_eq!(whole, all),
                (start, Some(end)) => assert_eq!((start, end), (&all[..8], &all[all.len() - 8..])),
            }
            assert_eq!(spool.read(u64::MAX, 9), (spool.total(), &[][..]));
        }
    }
}
