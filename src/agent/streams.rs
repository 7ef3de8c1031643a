//! Moving bytes between a channel and a pipe or socket, with back-pressure both ways.

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::ssh::channel::Reader;
use crate::ssh::session::Gone;

/// Most commands print little, so a stream starts with a small buffer and earns a large one.
const FIRST_BLOCK: usize = 4 << 10;
const LARGEST_BLOCK: usize = 256 << 10;

/// Until the channel's data ends, or nobody takes it any more.
pub(super) async fn feed(from: &mut Reader, to: &mut (impl AsyncWrite + Unpin)) {
    while let Some(data) = from.data().await {
        if to.write_all(&data).await.is_err() {
            return;
        }
    }
}

/// Until the stream ends, or the channel does.
pub(super) async fn pour<F>(mut from: impl AsyncRead + Unpin, send: impl Fn(Bytes) -> F)
where
    F: Future<Output = Result<(), Gone>>,
{
    let mut size = FIRST_BLOCK;
    loop {
        let mut block = BytesMut::with_capacity(size);
        let Ok(read @ 1..) = from.read_buf(&mut block).await else { return };
        size = (read * 2).clamp(FIRST_BLOCK, LARGEST_BLOCK);
        if send(block.freeze()).await.is_err() {
            return;
        }
    }
}
