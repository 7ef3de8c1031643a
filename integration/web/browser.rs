//! Chromium with a virtual authenticator, driven over the DevTools protocol on a pipe. It can reach only the gateway.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::HOST;
use crate::rig::{Rig, until};

const DEADLINE: Duration = Duration::from_secs(120);
const FLAGS: [&str; 9] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

pub struct Browser {
    child: Child,
    messages: Receiver<Value>,
    /// All that Chromium has said unasked.
    pub events: Vec<Value>,
    calls: u64,
    session: Value,
    pub authenticator: Value,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub fn start(rig: &Rig) -> Browser {
        let profile = tempfile::tempdir().unwrap();
        let mut child = Command::new("sh")
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"])
            .args(FLAGS)
            .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
            .arg(format!("--host-resolver-rules=MAP {HOST} {}, MAP * ~NOTFOUND", rig.machine.address))
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (output, (sender, messages)) = (BufReader::new(child.stdout.take().unwrap()), channel());
        std::thread::spawn(move || {
            let mut messages = output.split(0).map_while(|message| serde_json::from_slice(&message.ok()?).ok());
            messages.try_for_each(|message| sender.send(message))
        });
        let (session, authenticator) = (Value::Null, Value::Null);
        let mut browser =
            Browser { child, messages, events: Vec::new(), calls: 0, session, authenticator, _profile: profile };
        browser.call("Browser.grantPermissions", json!({ "permissions": ["notifications"] }));
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }))["targetId"].take();
        browser.session =
            browser.call("Target.attachToTarget", json!({ "targetId": target, "flatten": true }))["sessionId"].take();
        for domain in ["Page", "Log", "Runtime", "WebAuthn"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call("Emulation.setFocusEmulationEnabled", json!({ "enabled": true }));
        let options = json!({
            "protocol": "ctap2", "transport": "internal",
            "hasResidentKey": true, "hasUserVerification": true, "isUserVerified": true,
        });
        browser.authenticator =
            browser.call("WebAuthn.addVirtualAuthenticator", json!({ "options": options }))["authenticatorId"].take();
        browser
    }

    /// Gives the page's text.
    #[track_caller]
    pub fn open(&mut self, url: &str) -> String {
        self.leave(|browser| drop(browser.call("Page.navigate", json!({ "url": url }))))
    }

    /// Clicks something that leads to another page, and gives that page's text.
    #[track_caller]
    pub fn follow(&mut self, selector: &str) -> String {
        self.leave(|browser| browser.click(selector))
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        self.evaluate(&format!("document.querySelector({}).click()", json!(selector)));
    }

    #[track_caller]
    pub fn fill(&mut self, name: &str, text: &str) {
        self.evaluate(&format!("document.querySelector('[name={name}]').value = {}", json!(text)));
    }

    /// Waits until the page that is open says this.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        until(text, || self.evaluate("document.body.innerText").as_str()?.contains(text).then_some(()));
    }

    pub fn forget_cookies(&mut self) {
        self.call("Network.clearBrowserCookies", json!({}));
    }

    #[track_caller]
    pub fn evaluate(&mut self, script: &str) -> Value {
        let mut outcome = self.call("Runtime.evaluate", evaluation(script));
        assert!(outcome.get("exceptionDetails").is_none(), "{script}: {outcome}");
        outcome["result"]["value"].take()
    }

    /// Checks that the page fits a phone and a desktop. With `GATEHOUSE_SCREENSHOTS=FOLDER`, saves pictures of it there.
    #[track_caller]
    pub fn check_layout(&mut self, name: &str) {
        for (device, width, height, scale) in [("phone", 375, 740, 2), ("desktop", 1100, 720, 1)] {
            let metrics = json!({ "width": width, "height": height, "deviceScaleFactor": scale, "mobile": scale == 2 });
            self.call("Emulation.setDeviceMetricsOverride", metrics);
            let fits = format!("document.documentElement.scrollWidth <= {width}");
            assert_eq!(self.evaluate(&fits), true, "{name} is too wide for a {device}");
            let Some(folder) = std::env::var_os("GATEHOUSE_SCREENSHOTS") else { continue };
            for scheme in ["dark", "light"] {
                let features = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
                self.call("Emulation.setEmulatedMedia", json!({ "features": features }));
                let picture = self.call("Page.captureScreenshot", json!({ "captureBeyondViewport": true }));
                let path = std::path::Path::new(&folder).join(format!("{name}-{device}-{scheme}.png"));
                std::fs::write(path, BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap()).unwrap();
            }
        }
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        let mut answer = self.try_call(method, parameters);
        assert!(answer.get("error").is_none(), "{method}: {answer}");
        answer["result"].take()
    }

    fn try_call(&mut self, method: &str, parameters: Value) -> Value {
        self.calls += 1;
        let mut call = json!({ "id": self.calls, "method": method, "params": parameters });
        if !self.session.is_null() {
            call["sessionId"] = self.session.clone();
        }
        self.child.stdin.as_mut().unwrap().write_all(format!("{call}\0").as_bytes()).unwrap();
        loop {
            let message = self.messages.recv_timeout(DEADLINE).expect("chromium did not answer");
            if message["id"] == self.calls {
                return message;
            }
            let is_violation =
                message["method"] == "Log.entryAdded" && message["params"]["entry"]["source"] == "security";
            assert!(!is_violation && message["method"] != "Runtime.exceptionThrown", "{message}");
            self.events.push(message);
        }
    }

    #[track_caller]
    fn leave(&mut self, go: impl FnOnce(&mut Browser)) -> String {
        self.evaluate("window.left = document.querySelector('[role=alert]')?.replaceChildren() ?? true");
        go(self);
        let read = "window.left ? { alert: document.querySelector('[role=alert]:not(:empty)')?.innerText }
            : document.readyState == 'complete' && document.body.innerText";
        until("the next page", || {
            // It fails while the page is being replaced.
            let value = self.try_call("Runtime.evaluate", evaluation(read))["result"]["result"]["value"].take();
            assert!(value["alert"].is_null(), "the page stayed, and said {}", value["alert"]);
            value.as_str().map(str::to_owned)
        })
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Chromium ends itself and its helpers when its pipe closes, which `wait` does first.
        let _ = self.child.wait();
    }
}

fn evaluation(script: &str) -> Value {
    json!({ "expression": script, "awaitPromise": true, "returnByValue": true, "userGesture": true })
}
