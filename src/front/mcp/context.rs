//! One tool call, and its ways to the gate.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use rmcp::model::JsonObject;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::handles::{Kept, Rack, Shelf};
use super::reply::{Answer, Reply};
use crate::content::MASK;
use crate::directory::Caller;
use crate::front::options::MAX_REASON_BYTES;
use crate::front::{Gateway, Line};
use crate::gate::{Call, Conversation, Destination, Hosts, Opened, Outcome, Permit};
use crate::policy::{Action, Tool};
use crate::quota::Share;
use crate::ssh::channel::{Arrived, Patience};
use crate::ssh::refusal::{Refusal, Status};
use crate::store::approvals::Item;

/// No call waits for longer unless it is told to, since many clients give up after 60 s.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(40);
/// With its account.
const MAX_HOST_BYTES: usize = 512;

#[derive(Clone)]
pub(super) struct Context {
    pub line: Line,
    pub tool: Tool,
    pub caller: Arc<Caller>,
    /// What this client has open.
    pub shelf: Arc<Shelf>,
    /// Cancelled when the client gives the call up, or leaves.
    pub gone: CancellationToken,
    /// The first host that the call turned out to be about, for its receipt.
    pub used_host: Arc<OnceLock<String>>,
    confirmed: bool,
    reason: Option<String>,
    _turn: Option<Arc<Share>>,
}

/// Stands for the caller at the gate: it has all of its input, and keeps what it is told for the reply.
#[derive(Clone, Default)]
pub(super) struct Exchange {
    input: Bytes,
    pub said: Vec<String>,
    held: Option<(Item, Vec<String>)>,
}

impl Context {
    /// Takes `confirm` and `reason`, which are for the gate, out of the arguments.
    pub fn new(line: Line, tool: Tool, arguments: &mut JsonObject, gone: CancellationToken) -> Result<Context, Reply> {
        let confirmed = match arguments.remove("confirm") {
            None | Some(Value::Null) => false,
            Some(Value::Bool(confirmed)) => confirmed,
            Some(_) => return Err(Reply::invalid("`confirm` must be true or false")),
        };
        let reason = match arguments.remove("reason") {
            None | Some(Value::Null) => None,
            Some(Value::String(text)) if text.len() <= MAX_REASON_BYTES => Some(text).filter(|text| !text.is_empty()),
            Some(_) => {
                return Err(Reply::invalid(format!("`reason` must be text of at most {MAX_REASON_BYTES} bytes")));
            }
        };
        if ["content", "stdin", "command", "text"]
            .iter()
            .filter_map(|name| arguments.get(*name)?.as_str())
            .any(|text| text.contains(MASK))
        {
            return Err(masked_content());
        }
        // A name that is no host's is still recorded.
        let listed = arguments.get("hosts").and_then(Value::as_array).into_iter().flatten();
        let named = arguments.iter().filter(|(name, _)| name.ends_with("host")).map(|(_, host)| host);
        if named.chain(listed).filter_map(Value::as_str).any(|host| host.len() > MAX_HOST_BYTES) {
            return Err(Reply::invalid(format!("the name of a host is at most {MAX_HOST_BYTES} bytes long")));
        }
        let caller = line.gateway.gate.identify(&line.origin)?;
        line.pace()?;
        let shelf = line.gateway.handles.shelf_of(&caller, &line.gateway.gate.in_force.subscribe());
        Ok(Context {
            _turn: Some(shelf.turn(line.gateway.gate.limits().mcp_calls())?.into()),
            line,
            tool,
            caller,
            shelf,
            gone,
            used_host: Arc::default(),
            confirmed,
            reason,
        })
    }

    /// For work that outlasts the call, until `stop`.
    pub fn detached(&self, stop: CancellationToken) -> Context {
        Context { gone: stop, _turn: None, ..self.clone() }
    }

    pub fn gateway(&self) -> &Gateway {
        &self.line.gateway
    }

    /// A request under this tool's name, which is answered at once if it needs an approval.
    pub fn call(&self, destination: Destination, action: Action) -> Call {
        self.used_host.get_or_init(|| destination.host.clone());
        Call {
            tool: Some(self.tool),
            confirmed: self.confirmed,
            reason: self.reason.clone(),
            wait: Some(Duration::ZERO),
            ..Call::new(self.line.origin.clone(), destination, action, self.gone.clone())
        }
    }

    /// `input` is all that the request will be sent. An approver sees it, and an approval binds it.
    pub async fn admit(&self, call: Call, input: Bytes) -> Result<Permit, Reply> {
        self.admit_by(call, input, &self.gateway().targets).await
    }

    /// As `admit`, for requests that one approval covers together.
    pub async fn admit_all(&self, calls: Vec<Call>, input: Bytes) -> Result<Vec<Result<Permit, Refusal>>, Reply> {
        let (Gateway { gate, targets, .. }, mut exchange) = (self.gateway(), Exchange::with_input(input));
        let admitted = Box::pin(gate.admit_all(calls, &mut exchange, targets)).await;
        admitted.map_err(|refusal| exchange.explain(refusal))
    }

    /// Lets a call through that is about a host, but starts nothing on it.
    pub async fn admit_use(&self, destination: Destination, subject: String) -> Result<Permit, Reply> {
        self.admit(self.call(destination, Action::Use { tool: self.tool, subject }), Bytes::new()).await
    }

    /// Lets a call through that uses a handle, if the request that opened the handle would still pass.
    pub async fn admit_use_of(&self, opened: &Opened, subject: String, input: Bytes) -> Result<Permit, Reply> {
        self.gateway().gate.recheck(&self.line.origin, opened, self.tool).await?;
        self.admit_end_of(opened, subject, input).await
    }

    /// As `admit_use_of`, for a call that ends what is open, which narrower rules are no reason to refuse.
    pub async fn admit_end_of(&self, opened: &Opened, subject: String, input: Bytes) -> Result<Permit, Reply> {
        let call = self.call(opened.destination.clone(), Action::Use { tool: self.tool, subject });
        self.admit_by(call, input, opened).await
    }

    /// Takes a handle off its rack, which ends what it stands for.
    pub async fn close<T: Kept>(&self, rack: &Rack<T>, id: &str) -> Answer {
        let permit = self.admit_end_of(&rack.get(id)?.opened, id.to_owned(), Bytes::new()).await?;
        rack.remove(id);
        done(permit).await;
        Ok(Reply::new("ok"))
    }

    pub async fn admit_hostless(&self, subject: Option<String>) -> Result<(), Reply> {
        Ok(self.gateway().gate.admit_hostless(&self.line.origin, self.tool, subject).await?)
    }

    /// Gives the work up to `seconds`, within `LONGEST_WAIT`, and only for as long as the client is there.
    pub async fn wait_up_to(&self, seconds: f64, work: impl Future<Output = ()>) {
        let _ = tokio::time::timeout(wait_of(seconds), self.gone.run_until_cancelled(work)).await;
    }

    async fn admit_by(&self, call: Call, input: Bytes, hosts: &impl Hosts) -> Result<Permit, Reply> {
        let mut exchange = Exchange::with_input(input);
        let admitted = Box::pin(self.gateway().gate.admit(call, &mut exchange, hosts)).await;
        admitted.map_err(|refusal| exchange.explain(refusal))
    }
}

pub(super) fn masked_content() -> Reply {
    Reply::invalid(format!(
        "this holds {MASK}, which stands for a secret that you were not shown. Writing it would destroy the secret: \
         change only the lines that you need to, for instance with sed."
    ))
}

/// Records the end of a call that started nothing.
pub(super) async fn done(permit: Permit) {
    permit.into_run().finish(Outcome::default()).await;
}

pub(super) fn wait_of(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(LONGEST_WAIT).min(LONGEST_WAIT)
}

impl Exchange {
    pub fn with_input(input: Bytes) -> Exchange {
        Exchange { input, ..Exchange::default() }
    }

    /// The refusal, with the next step as an MCP client takes it.
    pub fn explain(self, mut refusal: Refusal) -> Reply {
        match (refusal.status, self.held) {
            (Status::NotApproved, Some((item, approvers))) => Reply::new("needs_approval")
                .with("id", &item.id)
                .with("approvers", approvers)
                .with("expires", item.expires)
                .with("details", self.said)
                .with(
                    "message",
                    format!(
                        "Nothing ran. Tell your user that request {0} waits for approval. Then call approval_wait with \
                         the id {0}, and once it is approved, repeat this call unchanged.",
                        item.id
                    ),
                ),
            (Status::NeedsConfirm, _) => {
                // The last line says how to confirm over plain SSH.
                refusal.lines.pop();
                let step = "Nothing ran. Show your user the exact command first. Only if they agree, repeat this call \
                            with confirm=true.";
                refusal.then(step).into()
            }
            _ => refusal.into(),
        }
    }
}

impl Conversation for Exchange {
    async fn say(&mut self, line: &str) {
        self.said.push(line.to_owned());
    }

    fn held(&mut self, item: &Item, approvers: &[String]) {
        self.held = Some((item.clone(), approvers.to_vec()));
    }

    async fn input(&mut self, _: Patience) -> Arrived {
        Arrived { bytes: self.input.clone(), whole: true }
    }
}
