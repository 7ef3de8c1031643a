//! `write_file`, and what its approver is shown.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use schemars::JsonSchema;
use serde::Deserialize;
use similar::TextDiff;

use super::{Arguments, Nature};
use crate::content::MASK;
use crate::front::mcp::context::{Context, masked_content};
use crate::front::mcp::reply::{Answer, Encoding, Reply};
use crate::front::mcp::sftp::{Draft, Remote, size_of};
use crate::gate::Call;
use crate::policy::{FileOperation, Tool, Verdict};
use crate::sftp::{Located, OpenFlags};
use crate::store::digest;

const MAX_CONTENT_BYTES: usize = 4 << 20;
/// A diff can take quadratic time in the lines from the first change to the last.
const MAX_DIFF_LINES: usize = 5000;

/// Creates a file or replaces all of its content, in one step, and keeps its mode. Its folder must exist. If it needs
/// approval, the approver sees a diff.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WriteFile {
    host: String,
    /// Absolute, or from the account's home.
    path: String,
    /// At most 4 MiB.
    content: String,
    /// How `content` is written.
    #[serde(default)]
    encoding: Encoding,
}

impl Arguments for WriteFile {
    const TOOL: Tool = Tool::WriteFile;
    const NATURE: Nature = Nature::Acts;

    async fn call(self, context: &Context) -> Answer {
        let content = Bytes::from(match self.encoding {
            Encoding::Text => self.content.into_bytes(),
            Encoding::Base64 => STANDARD
                .decode(&self.content)
                .map_err(|error| Reply::invalid(format!("`content` is not base64: {error}")))?,
        });
        if content.len() > MAX_CONTENT_BYTES {
            return Err(Reply::invalid(format!("`content` may be at most {MAX_CONTENT_BYTES} bytes long")));
        }
        if String::from_utf8_lossy(&content).contains(MASK) {
            return Err(masked_content());
        }
        let (mut remote, sha256) = (Remote::open(&self.host, context).await?, digest(&[&content]));
        let file = remote.locate(&self.path, true).await?;
        if let Some(call) = remote.question(&file, FileOperation::Write)? {
            let (old, new) = (old_text(&remote, &file).await, content.clone());
            let shown = tokio::task::spawn_blocking(move || for_approver(old.as_deref(), new)).await;
            let (form, input) = shown.map_err(|error| Reply::failed(format!("no diff could be made: {error}")))?;
            let what = if file.attributes.is_some() { "replaces the file" } else { "creates the file" };
            let covers =
                Some(format!("it {what} with {} bytes of SHA-256 {sha256}; the input is {form}", content.len()));
            remote.settle(Some(Call { covers, ..call }), input).await?;
        }
        let mut draft = Draft::begin(&remote, &file, OpenFlags::WRITE, 0o666).await?;
        draft.append(content).await?;
        let reply =
            Reply::new("ok").with("bytes", draft.written).with("sha256", sha256).with("atomic", draft.is_atomic());
        draft.finish().await?;
        remote.record().await?;
        Ok(reply.with("created", file.attributes.is_none()))
    }
}

/// None unless the client could read it unasked, since it can see what its own approver is shown.
async fn old_text(remote: &Remote<'_>, file: &Located) -> Option<String> {
    file.attributes.filter(|_| remote.verdict(&file.path, FileOperation::Read) == Verdict::Allow)?;
    let handle = remote.open_file(file, OpenFlags::READ).await.ok()?;
    let bytes = remote.read(&handle, 0, MAX_CONTENT_BYTES + 1, size_of(file)).await.ok()?;
    remote.tally(&file.path, Tool::ReadFile, Some("for an approver's diff")).count_read(bytes.len() as u64);
    String::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_CONTENT_BYTES)
}

/// What to show, and words for what that is. It is the same each time, since an approval binds it.
fn for_approver(old: Option<&str>, new: Bytes) -> (&'static str, Bytes) {
    match (old, str::from_utf8(&new)) {
        (Some(old), Ok(text)) if old == text => ("empty, since nothing changes", Bytes::new()),
        (Some(old), Ok(text)) if lines_to_compare(old, text) <= MAX_DIFF_LINES => {
            ("a diff", TextDiff::from_lines(old, text).unified_diff().header("old", "new").to_string().into())
        }
        _ => ("all of the new content", new),
    }
}

fn lines_to_compare(old: &str, new: &str) -> usize {
    let is_same = |(old, new): &(&str, &str)| old == new;
    let [old, new] = [old, new].map(|text| text.split_inclusive(['\n', '\r']));
    let start = old.clone().zip(new.clone()).take_while(is_same).count();
    let end = old.clone().rev().zip(new.clone().rev()).take_while(is_same).count();
    old.count().max(new.count()).saturating_sub(start + end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_file_still_gets_a_diff_and_a_rewrite_is_shown_whole() {
        let old: String = (0..100_000).map(|number| format!("{number}\n")).collect();
        let (form, diff) = for_approver(Some(&old), old.replace("\n50000\n", "\nmiddle\n").into());
        assert!(form == "a diff" && diff.len() < 200 && String::from_utf8_lossy(&diff).contains("\n-50000\n+middle\n"));
        let new = Bytes::from(old.replace('\n', " \n"));
        assert_eq!(for_approver(Some(&old), new.clone()), ("all of the new content", new));
    }
}
