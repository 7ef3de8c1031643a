//! Carrying out the gate's word that a run must end, whichever front end has it.

use russh::Sig;

use super::HostChannel;
use crate::gate::Ended;
use crate::ssh::channel::Ending;
use crate::ssh::refusal::Refusal;
use crate::text::visible;

impl HostChannel {
    /// When the run is ended, kills its process and closes the channel. Its reader is told why, as if by the host.
    pub(super) fn obey(&mut self, ended: &Ended, is_session: bool, on_terminal: bool) {
        let (mut reader, input, ended) = (self.output.interrupter(), self.input.clone(), ended.clone());
        self.ended = Some(ended.clone());
        // In a task, since a front end whose caller does not read is not reading either.
        tokio::spawn(async move {
            let refusal = tokio::select! {
                biased;
                refusal = ended.wait() => refusal,
                () = reader.closed() => return,
            };
            let (start, end) = if on_terminal { ("\r\n", "\r\n") } else { ("", "\n") };
            let lines: String = refusal.lines.iter().map(|line| format!("gatehouse: {}{end}", visible(line))).collect();
            // These fail only if that side has gone already.
            let _ = reader.send((format!("{start}{lines}").into(), Ending::Status(refusal.status as u32)));
            if is_session {
                let _ = input.signal(Sig::KILL).await;
            }
            let _ = input.close().await;
        });
    }

    /// The task above closes a halted channel, since the signal must go first.
    pub(super) fn is_halted(&self) -> bool {
        self.halted_for().is_some()
    }

    /// Why the gate has ended the request, if it has.
    pub fn halted_for(&self) -> Option<&Refusal> {
        self.ended.as_ref()?.refusal()
    }
}
