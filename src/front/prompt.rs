//! Talking with the caller of a session while nothing is running.

use std::time::Duration;

use tokio::io::AsyncReadExt;

use crate::gate::Conversation;
use crate::policy;
use crate::shell::MAX_COMMAND_BYTES;
use crate::ssh::channel::{Arrived, Patience, Reader};
use crate::ssh::session::Output;

/// Enough for a public key.
const MAX_ANSWER_BYTES: usize = 4096;
const ARGUMENTS_DEADLINE: Duration = Duration::from_secs(15);
const ANSWER_DEADLINE: Duration = Duration::from_secs(120);

pub(super) struct Dialogue<'a> {
    pub input: &'a mut Reader,
    pub output: &'a Output,
    /// The caller's terminal is raw, so echo and editing are ours to do.
    pub terminal: bool,
}

impl Dialogue<'_> {
    /// None if the caller breaks off or gives no answer.
    pub async fn prompt(&mut self, question: &str) -> Option<String> {
        self.output.stderr(format!("gatehouse: {question} ")).await.ok()?;
        let answer = tokio::time::timeout(ANSWER_DEADLINE, self.read_line()).await.ok().flatten();
        if self.terminal || answer.is_none() {
            self.output.stderr(self.output.lines("\n")).await.ok()?;
        }
        answer
    }

    async fn read_line(&mut self) -> Option<String> {
        let mut line = String::new();
        while line.len() < MAX_ANSWER_BYTES {
            let echo = match self.input.read_u8().await {
                Err(_) => return Some(line).filter(|line| !line.is_empty()),
                Ok(b'\r' | b'\n') => return Some(line),
                // Ctrl-C and Ctrl-D.
                Ok(3 | 4) => return None,
                Ok(8 | 127) => line.pop().map(|_| "\x08 \x08".to_owned()),
                Ok(byte @ b' '..=b'~') => {
                    line.push(byte.into());
                    Some(char::from(byte).to_string())
                }
                Ok(_) => None,
            };
            if let (true, Some(echo)) = (self.terminal, echo) {
                self.output.stderr(echo).await.ok()?;
            }
        }
        None
    }
}

impl Conversation for Dialogue<'_> {
    async fn say(&mut self, line: &str) {
        // The gate learns from its token that the caller has left.
        let _ = self.output.say(line).await;
    }

    async fn input(&mut self, patience: Patience) -> Arrived {
        self.input.look_ahead(patience).await
    }

    async fn rsync_arguments(&mut self) -> Option<Vec<String>> {
        let read = async {
            let mut bytes = Vec::new();
            while !bytes.ends_with(&[0, 0]) && bytes.len() < MAX_COMMAND_BYTES {
                bytes.push(self.input.read_u8().await.ok()?);
            }
            policy::rsync_arguments(&bytes).map(|(arguments, _)| arguments)
        };
        tokio::time::timeout(ARGUMENTS_DEADLINE, read).await.ok().flatten()
    }

    async fn ask(&mut self, lines: &[String], question: &str) -> bool {
        for line in lines {
            self.say(line).await;
        }
        let answer = self.prompt(&format!("{question} [y/N]")).await.unwrap_or_default();
        matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes")
    }
}
