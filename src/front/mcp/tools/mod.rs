//! The tools. Each is a struct of its arguments, whose documentation is what the model reads, and a line in `TOOLS`.

mod approval;
mod command;
mod device;
mod exec;
mod files;
mod hosts;
mod jobs;
mod many;
mod shell;
mod shell_state;
mod terminal;
mod transfer;
mod tunnel;
mod write;

use std::sync::LazyLock;

use futures_util::future::BoxFuture;
use rmcp::model::{JsonObject, ToolAnnotations};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(super) use shell::Shell;
pub(super) use terminal::Terminal;
pub(super) use transfer::Transfer;
pub(super) use tunnel::Tunnel;

use super::context::Context;
use super::reply::{Answer, Reply};
use crate::policy::Tool;

/// An error about an argument repeats it, however long it is.
const MAX_CAUSE_CHARACTERS: usize = 400;

pub(super) static TOOLS: LazyLock<Vec<Declared>> = LazyLock::new(|| {
    vec![
        declare::<hosts::ListHosts>(),
        declare::<hosts::HostFacts>(),
        declare::<hosts::CheckCommand>(),
        declare::<approval::ApprovalWait>(),
        declare::<exec::Exec>(),
        declare::<many::ExecMany>(),
        declare::<shell::ShellOpen>(),
        declare::<shell::ShellRun>(),
        declare::<shell::ShellClose>(),
        declare::<jobs::JobStart>(),
        declare::<jobs::JobStatus>(),
        declare::<jobs::JobOutput>(),
        declare::<jobs::JobKill>(),
        declare::<files::ReadFile>(),
        declare::<files::ListDir>(),
        declare::<write::WriteFile>(),
        declare::<files::DeletePath>(),
        declare::<transfer::CopyBetweenHosts>(),
        declare::<transfer::TransferStart>(),
        declare::<transfer::TransferStatus>(),
        declare::<tunnel::TunnelOpen>(),
        declare::<tunnel::TunnelHttp>(),
        declare::<tunnel::TunnelClose>(),
        declare::<terminal::TerminalOpen>(),
        declare::<terminal::TerminalSend>(),
        declare::<terminal::TerminalRead>(),
        declare::<terminal::TerminalClose>(),
        declare::<device::WakeNode>(),
        declare::<device::WakeDevice>(),
        declare::<device::GuiObserve>(),
        declare::<device::GuiAct>(),
    ]
});

/// The arguments of one tool, and what it does with them.
trait Arguments: DeserializeOwned + JsonSchema + Send + 'static {
    const TOOL: Tool;
    const NATURE: Nature;

    fn call(self, context: &Context) -> impl Future<Output = Answer> + Send;
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Nature {
    /// It changes nothing.
    Reads,
    /// It also takes a `reason`.
    Acts,
    /// It runs a command or does as much, so it also takes a `confirm`.
    RunsCommand,
}

pub(super) struct Declared {
    pub tool: Tool,
    pub listing: rmcp::model::Tool,
    pub call: fn(JsonObject, Context) -> BoxFuture<'static, Answer>,
}

fn declare<T: Arguments>() -> Declared {
    // Some clients follow no `$ref`.
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        (settings.inline_subschemas, settings.meta_schema) = (true, None);
    });
    let mut schema = std::mem::take(settings.into_generator().into_root_schema_for::<T>().ensure_object());
    schema.remove("title");
    let description =
        schema.remove("description").as_ref().and_then(Value::as_str).unwrap_or_default().replace('\n', " ");
    if let Value::Object(properties) = schema.entry("properties").or_insert(json!({})) {
        for (nature, name, kind, text) in [
            (Nature::Acts, "reason", "string", "Why you need this, for the person who may have to approve it."),
            (Nature::RunsCommand, "confirm", "boolean", "Only after your user has seen this command and agreed to it."),
        ] {
            let property = (name.to_owned(), json!({ "type": kind, "description": text }));
            properties.extend((T::NATURE >= nature).then_some(property));
        }
    }
    let hints = ToolAnnotations::new().read_only(T::NATURE == Nature::Reads);
    Declared {
        tool: T::TOOL,
        listing: rmcp::model::Tool::new(T::TOOL.to_string(), description, schema).with_annotations(hints),
        call: |arguments, context| {
            Box::pin(async move {
                let wrong = |error: serde_json::Error| {
                    let cause: String = error.to_string().chars().take(MAX_CAUSE_CHARACTERS).collect();
                    Reply::invalid(format!("the arguments do not fit `{}`: {cause}", T::TOOL))
                };
                let arguments: T = serde_json::from_value(arguments.into()).map_err(wrong)?;
                arguments.call(&context).await
            })
        },
    }
}
