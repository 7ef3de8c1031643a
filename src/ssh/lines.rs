//! The server handler's end of each open channel.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use russh::ChannelId;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::channel::Backlog;
use super::session::Controls;
use crate::quota::Share;

const MAX_WAITING_SIGNALS: usize = 16;

/// A channel's part in its caller's limits.
pub struct Room {
    pub place: Share,
    /// The bytes that it has been sent and has not handed on.
    pub held: Share,
}

#[derive(Clone, Default)]
pub(super) struct Lines(Arc<Mutex<HashMap<ChannelId, Line>>>);

pub(super) struct Line {
    gone: CancellationToken,
    pub backlog: Backlog,
    pub request_bytes: usize,
    pub size: watch::Sender<(u32, u32)>,
    pub signals: mpsc::Sender<String>,
}

/// Forgets a channel when its work is done, since russh reports no close that we began.
pub(super) struct Registration {
    pub gone: CancellationToken,
    pub backlog: Backlog,
    id: ChannelId,
    lines: Lines,
    _place: Option<Share>,
}

impl Lines {
    pub fn register(&self, id: ChannelId, room: Option<Room>) -> (Registration, Controls) {
        let (_place, held) = room.map(|Room { place, held }| (place, held)).unzip();
        let (gone, backlog) = (CancellationToken::new(), Backlog::new(held));
        let (size_sender, size) = watch::channel((0, 0));
        let (signal_sender, signals) = mpsc::channel(MAX_WAITING_SIGNALS);
        let line = Line {
            gone: gone.clone(),
            backlog: backlog.clone(),
            request_bytes: 0,
            size: size_sender,
            signals: signal_sender,
        };
        self.0.lock().insert(id, line);
        (Registration { gone, backlog, id, lines: self.clone(), _place }, Controls { size, signals })
    }

    pub fn with<T>(&self, id: ChannelId, action: impl FnOnce(&mut Line) -> T) -> Option<T> {
        self.0.lock().get_mut(&id).map(action)
    }

    pub fn forget(&self, id: ChannelId) {
        self.0.lock().remove(&id);
    }

    pub fn forget_all(&self) {
        self.0.lock().clear();
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.gone.cancel();
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.lines.forget(self.id);
    }
}
