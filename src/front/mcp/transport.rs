//! The MCP messages of one session, with limits on what a client can make the gateway hold.

use std::io;

use rmcp::RoleServer;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::AsyncWrite;
use tokio::sync::watch;

use crate::ssh::channel::Reader;

/// A longer message gets an error, and the session goes on.
const MAX_MESSAGE_BYTES: usize = 8 << 20;
/// With this many answers that the client has not taken, no more of its requests are read.
const MAX_UNSENT: usize = 64;

pub(super) struct Paced<W: AsyncWrite> {
    lines: AsyncRwTransport<RoleServer, Reader, W>,
    unsent: watch::Sender<usize>,
}

/// Counts as one unsent answer until it is dropped.
struct Unsent(watch::Sender<usize>);

impl<W: AsyncWrite + Send + Unpin + 'static> Paced<W> {
    pub fn new(input: Reader, output: W) -> Self {
        let lines = AsyncRwTransport::new(input, output).with_max_line_length(MAX_MESSAGE_BYTES);
        Paced { lines, unsent: watch::Sender::new(0) }
    }
}

impl<W: AsyncWrite + Send + Unpin + 'static> Transport<RoleServer> for Paced<W> {
    type Error = io::Error;

    fn send(&mut self, item: TxJsonRpcMessage<RoleServer>) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.unsent.send_modify(|unsent| *unsent += 1);
        let (sending, unsent) = (self.lines.send(item), Unsent(self.unsent.clone()));
        async move {
            let _until_sent = unsent;
            sending.await
        }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        self.unsent.subscribe().wait_for(|unsent| *unsent < MAX_UNSENT).await.ok()?;
        self.lines.receive().await
    }

    async fn close(&mut self) -> io::Result<()> {
        self.lines.close().await
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.0.send_modify(|unsent| *unsent -= 1);
    }
}
