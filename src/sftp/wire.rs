//! Packets, and the fields that they are made of.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::MAX_PACKET_BYTES;

/// Length, type and id.
const HEADER_BYTES: usize = 9;
const SMALLEST_READ: usize = 4 << 10;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("an SFTP packet claims {0} bytes, but must have from 5 to {MAX_PACKET_BYTES}")]
    Length(u32),
    #[error("an SFTP packet ends before its fields do")]
    Short,
    #[error("an SFTP packet is not of the kind that was due")]
    OutOfTurn,
}

impl From<Malformed> for io::Error {
    fn from(cause: Malformed) -> Self {
        Self::new(io::ErrorKind::InvalidData, cause)
    }
}

/// Cuts a stream into packets.
#[derive(Default)]
pub struct Packets(BytesMut);

impl Packets {
    /// None at the end of the stream. Cancelling it loses nothing.
    pub async fn read(&mut self, from: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<Packet>> {
        loop {
            if let Some(packet) = self.take()? {
                return Ok(Some(packet));
            }
            if self.0.len() < HEADER_BYTES {
                self.0.reserve(SMALLEST_READ);
            }
            if from.read_buf(&mut self.0).await? == 0 {
                return Ok(None);
            }
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    /// The next packet, if all of it has come.
    pub fn take(&mut self) -> Result<Option<Packet>, Malformed> {
        let Some(length) = self.0.first_chunk().copied().map(u32::from_be_bytes) else { return Ok(None) };
        let whole = length as usize + 4;
        if whole < HEADER_BYTES || length > MAX_PACKET_BYTES {
            return Err(Malformed::Length(length));
        }
        if self.0.len() < whole {
            self.0.reserve(whole - self.0.len() + HEADER_BYTES);
            return Ok(None);
        }
        Ok(Some(Packet(self.0.split_to(whole))))
    }
}

/// One whole packet, with its length. It is passed on as it is, so that file data is not copied again.
pub struct Packet(BytesMut);

impl Packet {
    /// The request id. The first packet in each direction has the version here.
    pub fn id(&self) -> u32 {
        self.0.get(5..).and_then(<[u8]>::first_chunk).copied().map_or(0, u32::from_be_bytes)
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// The handle and the length of the data, if this is a write request and nothing more.
    pub fn as_write(&self) -> Option<(&[u8], usize)> {
        fn string(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
            let (length, rest) = bytes.split_first_chunk()?;
            rest.split_at_checked(u32::from_be_bytes(*length) as usize)
        }
        let ([_, _, _, _, super::request::WRITE, ..], fields) = self.0.split_first_chunk::<HEADER_BYTES>()? else {
            return None;
        };
        let (handle, rest) = string(fields)?;
        let (data, rest) = string(rest.get(size_of::<u64>()..)?)?;
        rest.is_empty().then_some((handle, data.len()))
    }

    pub fn with_id(mut self, id: u32) -> Bytes {
        if let Some(field) = self.0.get_mut(5..HEADER_BYTES) {
            field.copy_from_slice(&id.to_be_bytes());
        }
        self.into_bytes()
    }

    pub fn into_bytes(self) -> Bytes {
        self.0.freeze()
    }
}

/// The same bytes, with neighbouring small packets joined so that they share one SSH packet.
pub fn gathered(packets: impl IntoIterator<Item = Bytes>) -> Vec<Bytes> {
    const SMALL: usize = 8 << 10;
    let mut joined: Vec<Bytes> = Vec::new();
    for packet in packets {
        match joined.last_mut() {
            Some(last) if last.len() + packet.len() <= SMALL => *last = [&**last, &*packet].concat().into(),
            _ => joined.push(packet),
        }
    }
    joined
}

/// Reads fields in turn. Strings share the packet's memory.
pub struct Fields(pub Bytes);

impl Fields {
    /// A packet's type, and what follows its id.
    pub(super) fn of_packet(packet: &Bytes) -> Result<(u8, Self), Malformed> {
        match packet.first_chunk::<HEADER_BYTES>() {
            Some([_, _, _, _, kind, ..]) => Ok((*kind, Self(packet.slice(HEADER_BYTES..)))),
            None => Err(Malformed::Short),
        }
    }

    pub fn u32(&mut self) -> Result<u32, Malformed> {
        self.0.try_get_u32().map_err(|_| Malformed::Short)
    }

    pub fn u64(&mut self) -> Result<u64, Malformed> {
        self.0.try_get_u64().map_err(|_| Malformed::Short)
    }

    pub fn string(&mut self) -> Result<Bytes, Malformed> {
        let length = self.u32()? as usize;
        if length > self.0.len() { Err(Malformed::Short) } else { Ok(self.0.split_to(length)) }
    }

    /// Extended attributes are dropped, as OpenSSH ignores them.
    pub(super) fn attributes(&mut self) -> Result<Attributes, Malformed> {
        let present = self.u32()?;
        let has = |flag| present & flag != 0;
        let attributes = Attributes {
            size: has(SIZE).then(|| self.u64()).transpose()?,
            owner: has(OWNER).then(|| Ok((self.u32()?, self.u32()?))).transpose()?,
            mode: has(MODE).then(|| self.u32()).transpose()?,
            times: has(TIMES).then(|| Ok((self.u32()?, self.u32()?))).transpose()?,
        };
        for _ in 0..if has(EXTENDED) { self.u32()? } else { 0 } {
            let _name_and_value = (self.string()?, self.string()?);
        }
        Ok(attributes)
    }
}

/// Writes fields in turn.
#[derive(Default)]
pub struct Builder(BytesMut);

impl Builder {
    pub(super) fn packet(kind: u8, id: u32) -> Self {
        let mut bytes = BytesMut::with_capacity(128);
        bytes.put_u32(0);
        bytes.put_u8(kind);
        Self(bytes).u32(id)
    }

    pub fn u32(mut self, value: u32) -> Self {
        self.0.put_u32(value);
        self
    }

    pub fn u64(mut self, value: u64) -> Self {
        self.0.put_u64(value);
        self
    }

    pub fn string(self, value: impl AsRef<[u8]>) -> Self {
        self.u32(value.as_ref().len() as u32).raw(value.as_ref())
    }

    pub(super) fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.put_slice(bytes);
        self
    }

    pub(super) fn attributes(self, attributes: &Attributes) -> Self {
        let Attributes { size, owner, mode, times } = *attributes;
        let present = [size.map(|_| SIZE), owner.map(|_| OWNER), mode.map(|_| MODE), times.map(|_| TIMES)];
        let sized = size.into_iter().fold(self.u32(present.into_iter().flatten().sum()), Self::u64);
        let ((uid, gid), (accessed, modified)) = (owner.unzip(), times.unzip());
        [uid, gid, mode, accessed, modified].into_iter().flatten().fold(sized, Self::u32)
    }

    pub fn into_fields(self) -> Bytes {
        self.0.freeze()
    }

    pub(super) fn into_packet(mut self) -> Bytes {
        if let Some((length, rest)) = self.0.split_first_chunk_mut() {
            *length = (rest.len() as u32).to_be_bytes();
        }
        self.0.freeze()
    }
}

const SIZE: u32 = 1;
const OWNER: u32 = 2;
const MODE: u32 = 4;
const TIMES: u32 = 8;
const EXTENDED: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    pub size: Option<u64>,
    /// User and group.
    pub owner: Option<(u32, u32)>,
    /// With the file's type, as in `st_mode`.
    pub mode: Option<u32>,
    /// Last access and last change, in seconds.
    pub times: Option<(u32, u32)>,
}

impl Attributes {
    pub fn is_folder(&self) -> bool {
        self.is_of_type(0o04)
    }

    pub fn is_file(&self) -> bool {
        self.is_of_type(0o10)
    }

    pub fn is_link(&self) -> bool {
        self.is_of_type(0o12)
    }

    fn is_of_type(&self, kind: u32) -> bool {
        self.mode.is_some_and(|mode| mode >> 12 & 0o17 == kind)
    }
}
