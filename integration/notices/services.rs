//! The chat services' documented rules: what each refuses, and what a reader sees of a message that it takes.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use ring::hmac;
use serde_json::{Value, json};

use super::stand_in::{PORT, Received};
use crate::rig::Rig;

pub const NAMES: [&str; 7] = ["slack", "discord", "telegram", "matrix", "signal", "whatsapp", "webhook"];
pub const TOKEN: &str = "4711:tOkEn-0f-the-test";
const SIGNING_KEY: &[u8] = b"the key of the test";

/// Every channel has a `url` on the machine's own address.
pub const CHANNELS: &str = r#"
[channels]
slack = { kind = "slack", url = { file = "slack.url" } }
discord = { kind = "discord", url = { file = "discord.url" } }
telegram = { kind = "telegram", url = "http://{address}:8090/telegram", token = { file = "token" }, chat = -100 }
matrix = { kind = "matrix", url = "http://{address}:8090/matrix/", token = { file = "token" }, room = "!a/b:example.com" }
signal = { kind = "signal", url = "http://{address}:8090/signal", from = "+15550100", to = "group.abc" }
webhook = { kind = "webhook", url = { file = "webhook.url" }, secret = { file = "webhook.secret" } }

[channels.whatsapp]
kind = "whatsapp"
url = "http://{address}:8090/whatsapp"
token = { file = "token" }
phone_id = "42"
to = "+15550101"
template = "held"
"#;

pub fn write_secrets(rig: &Rig) {
    rig.write("gateway/token", &format!("{TOKEN}\r\n"));
    rig.write("gateway/webhook.secret", &format!("whsec_{}", BASE64.encode(SIGNING_KEY)));
    for name in ["slack", "discord", "webhook"] {
        rig.write(&format!("gateway/{name}.url"), &format!("http://{{address}}:{PORT}/{name}/{TOKEN}\n"));
    }
}

/// A message as it is shown: what the service may take as markup, and what it shows letter for letter.
#[derive(Default)]
pub struct Shown {
    pub live: String,
    pub literal: String,
}

macro_rules! require {
    ($($rule:expr),+ $(,)?) => {$(
        if !$rule {
            return Err(stringify!($rule));
        }
    )+};
}

pub fn show(request: &Received) -> Result<Shown, &'static str> {
    let (service, path) = request.path[1..].split_once('/').unwrap();
    let (body, header) = (request.json(), |name| request.headers.get(name).map_or("", String::as_str));
    let text = |place| body.pointer(place).and_then(Value::as_str).unwrap_or_default();
    let (length, bearer) = (|text: &str| text.encode_utf16().count(), format!("Bearer {TOKEN}"));
    require!(header("content-type") == "application/json", (request.method == "PUT") == (service == "matrix"));
    match service {
        "slack" => {
            let section = text("/blocks/0/text/text");
            require!(path == TOKEN, (1..=3000).contains(&length(section)), body["unfurl_links"] == false);
            require!(body["blocks"][0]["text"]["verbatim"] == true, !text("/text").contains('<'));
            // It reads <...> even in a code block.
            let shown = split(section, "```", "```")?;
            require!(!shown.literal.contains(['<', '>']));
            Ok(Shown { literal: unescape(&shown.literal), ..shown })
        }
        "discord" => {
            require!(path == format!("{TOKEN}?wait=true"), (1..=2000).contains(&length(text("/content"))));
            require!(body["allowed_mentions"] == json!({ "parse": [] }), body["flags"] == 4);
            split(text("/content"), "```", "```")
        }
        "telegram" => {
            require!(path == format!("bot{TOKEN}/sendMessage"), body["chat_id"] == -100, body["parse_mode"] == "HTML");
            require!(body["link_preview_options"]["is_disabled"] == true, !text("/text").contains("<br"));
            let shown = html(text("/text"))?;
            require!(length(&shown.live) + length(&shown.literal) <= 4096);
            Ok(shown)
        }
        "matrix" => {
            require!(path.starts_with("_matrix/client/v3/rooms/!a%2Fb:example.com/send/m.room.message/"));
            require!(header("authorization") == bearer, request.body.len() < 65_536, body["m.mentions"] == json!({}));
            require!(!text("/body").contains("@room"));
            html(text("/formatted_body"))
        }
        "signal" => {
            require!(path == "v2/send", body["number"] == "+15550100", body["recipients"] == json!(["group.abc"]));
            require!(body["text_mode"] == "normal", text("/message").len() <= 2000);
            Ok(Shown { live: String::new(), literal: text("/message").to_owned() })
        }
        "whatsapp" => {
            require!(path == "42/messages", header("authorization") == bearer, text("/template/name") == "held");
            require!(body["messaging_product"] == "whatsapp", body["type"] == "template");
            let (title, rest) =
                (text("/template/components/0/parameters/0/text"), text("/template/components/0/parameters/1/text"));
            let filled = format!("A message from your Gatehouse gateway: {title}. {rest} End of message.");
            require!(length(&filled) <= 1024, !filled.contains(['\n', '\t']), !filled.contains("     "));
            split(&filled, "```", "```")
        }
        _ => {
            let (id, time) = (header("webhook-id"), header("webhook-timestamp"));
            let signed = [format!("{id}.{time}.").as_bytes(), &request.body].concat();
            let signature = BASE64.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, SIGNING_KEY), &signed));
            require!(path == TOKEN, header("webhook-signature") == format!("v1,{signature}"));
            require!(time.parse::<i64>().unwrap().abs_diff(jiff::Timestamp::now().as_second()) < 300);
            Ok(Shown { live: String::new(), literal: text("/text").to_owned() })
        }
    }
}

pub fn html(text: &str) -> Result<Shown, &'static str> {
    let shown = split(text, "<pre><code>", "</code></pre>")?;
    require!(!shown.literal.contains(['<', '>']));
    Ok(Shown { literal: unescape(&shown.literal), ..shown })
}

fn split(mut text: &str, open: &str, close: &str) -> Result<Shown, &'static str> {
    let mut shown = Shown::default();
    while let Some((before, rest)) = text.split_once(open) {
        let (inside, after) = rest.split_once(close).ok_or("a code block is not closed")?;
        shown.live += before;
        shown.literal += inside;
        text = after;
    }
    shown.live += text;
    Ok(shown)
}

fn unescape(text: &str) -> String {
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}
