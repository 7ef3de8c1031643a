//! An MCP client at the end of a real ssh: the official Python SDK, or plain JSON-RPC where its start-up buys nothing.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};

use serde_json::{Value, json};

use super::Rig;
use super::process::DEADLINE;

const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/mcp-sdk/bin/python");
const SDK_CLIENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/integration/mcp/sdk_client.py");

pub struct Mcp {
    child: Child,
    stream: BufReader<UnixStream>,
    requests: u64,
    /// The tools that have answered without an error.
    pub used: Vec<String>,
}

impl Rig {
    pub fn mcp(&self, caller: &str) -> Mcp {
        Mcp::over(self.ssh(caller, "console", "mcp"))
    }

    pub fn mcp_by_sdk(&self, caller: &str) -> Mcp {
        let mut python = Command::new(PYTHON);
        python.args([SDK_CLIENT, "ssh"]).args(self.ssh(caller, "console", "mcp").get_args());
        Mcp::start(python)
    }
}

impl Mcp {
    /// Begins a session with a command that speaks MCP.
    pub fn over(server: Command) -> Mcp {
        let mut mcp = Mcp::start(server);
        let client = json!({ "name": "test", "version": "1" });
        mcp.request("initialize", json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client }));
        mcp.send(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }).to_string());
        mcp
    }

    fn start(mut command: Command) -> Mcp {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(DEADLINE)).unwrap();
        command.stdin(OwnedFd::from(theirs.try_clone().unwrap())).stdout(OwnedFd::from(theirs));
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Mcp { child, stream: BufReader::new(ours), requests: 0, used: Vec::new() }
    }

    pub fn send(&mut self, line: &str) {
        self.stream.get_mut().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn receive(&mut self) -> Value {
        let mut line = String::new();
        self.stream.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap_or_else(|error| panic!("{error}: {line:?}"))
    }

    /// Sends a request without waiting for its response, and gives its id.
    pub fn begin(&mut self, method: &str, params: Value) -> u64 {
        self.requests += 1;
        self.send(&json!({ "jsonrpc": "2.0", "id": self.requests, "method": method, "params": params }).to_string());
        self.requests
    }

    /// The whole response.
    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let (id, response) = (self.begin(method, params), self.receive());
        assert_eq!(response["id"], id, "{response}");
        response
    }

    pub fn tools(&mut self) -> Vec<String> {
        let listed = self.request("tools/list", json!({}));
        listed["result"]["tools"].as_array().unwrap().iter().map(|tool| text(&tool["name"])).collect()
    }

    /// The structured result, and whether it is an error.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> (Value, bool) {
        let mut response = self.request("tools/call", json!({ "name": tool, "arguments": arguments }));
        assert!(response["result"]["structuredContent"].is_object(), "{response}");
        let is_error = response["result"]["isError"] == true;
        self.used.extend((!is_error).then(|| tool.to_owned()));
        (response["result"]["structuredContent"].take(), is_error)
    }

    #[track_caller]
    pub fn ok(&mut self, tool: &str, arguments: Value) -> Value {
        let (result, is_error) = self.call(tool, arguments);
        assert!(!is_error, "{tool}: {result}");
        result
    }

    /// Checks that the call is an error with this outcome, and with these words in its message.
    #[track_caller]
    pub fn refused(&mut self, tool: &str, arguments: Value, outcome: &str, words: &str) -> Value {
        let (result, is_error) = self.call(tool, arguments);
        let says_so = result["message"].as_str().is_some_and(|message| message.contains(words));
        assert!(
            is_error && result["outcome"] == outcome && says_so,
            "{tool}: expected {outcome} and {words:?}: {result}"
        );
        result
    }

    /// The id of the request that the call is held as.
    #[track_caller]
    pub fn held(&mut self, tool: &str, arguments: Value) -> String {
        text(&self.refused(tool, arguments, "needs_approval", "repeat this call unchanged")["id"])
    }
}

impl Drop for Mcp {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text")).to_owned()
}

/// A field of a result that holds a host's text, as the host wrote it.
#[track_caller]
pub fn host_text(value: &Value) -> String {
    let fenced = text(value);
    let Some((opening, rest)) = fenced.split_once('\n') else {
        assert_eq!(fenced, "", "a host's text is not fenced");
        return fenced;
    };
    let inside = rest.strip_suffix(&opening.replacen("<untrusted-data", "\n</untrusted-data", 1));
    inside.unwrap_or_else(|| panic!("a host's text is not fenced: {fenced}")).to_owned()
}
