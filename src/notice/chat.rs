//! The chat channels: one sender, and for each service the request that keeps a message within its limits and as text.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use hyper::Method;
use jiff::Timestamp;
use ring::hmac;
use serde_json::{Value, json};

use super::Failure;
use super::http::{Answer, Post};
use super::message::{Message, escape_html, fenced};
use super::wording::{Listed, Notice};
use crate::approval::view::summary;
use crate::directory::{Chat, Directory, Endpoint, MaybeSecret, Secret, Service};
use crate::text::visible;

const TELEGRAM_API: &str = "https://api.telegram.org";
const WHATSAPP_API: &str = "https://graph.facebook.com/v24.0";

const SLACK_CHARACTERS: usize = 3000;
const DISCORD_CHARACTERS: usize = 2000;
const TELEGRAM_CHARACTERS: usize = 4096;
/// An event has at most 65,536, with what the server adds.
const MATRIX_BYTES: usize = 60_000;
/// A longer message becomes an attachment.
const SIGNAL_BYTES: usize = 2000;
/// A template has at most 1024 once it is filled in, and its own words need some.
const WHATSAPP_CHARACTERS: usize = 900;
const WEBHOOK_BYTES: usize = 64 << 10;

const DISCORD_SUPPRESS_EMBEDS: u32 = 1 << 2;
/// Rate limits and outages, which come with the status 400.
const WHATSAPP_PASSING_ERRORS: [u64; 8] = [1, 2, 4, 80_007, 130_429, 131_016, 131_056, 133_004];

pub(super) async fn send(directory: &Directory, name: &str, notice: &Notice) -> Result<(), Failure> {
    let channel = directory.channels.get(name);
    let service = &channel.ok_or_else(|| Failure::lasting(format!("there is no [channels.{name}]")))?.service;
    let mut secrets = Vec::new();
    let post = request(service, notice, |secret| {
        secret.read(&directory.home).inspect(|secret| secrets.push(secret.clone())).map_err(Failure::passing)
    })?;
    let answer = post.send().await?;
    answer.outcome(may_pass(service, &answer), &secrets)
}

fn request(
    service: &Service,
    notice: &Notice,
    mut read: impl FnMut(&Secret) -> Result<String, Failure>,
) -> Result<Post, Failure> {
    let endpoint = |url: String| Endpoint::try_from(url).map_err(Failure::Lasting);
    let or_usual = |url: &Option<Endpoint>, usual: &str| url.clone().map_or_else(|| endpoint(usual.to_owned()), Ok);
    Ok(match service {
        Service::Slack { url } => Post::json(endpoint(read(url)?)?, &notice.fit(slack)?),
        // Without `wait`, Discord answers before it knows whether it takes the message.
        Service::Discord { url } => Post::json(endpoint(read(url)?)?.with_query("wait", "true"), &notice.fit(discord)?),
        Service::Telegram { url, token, chat } => {
            let to = or_usual(url, TELEGRAM_API)?.join(&[&format!("bot{}", read(token)?), "sendMessage"]);
            Post::json(to, &notice.fit(|message| telegram(message, chat))?)
        }
        Service::Matrix { url, token, room } => {
            let to = url.join(&["_matrix", "client", "v3", "rooms", room, "send", "m.room.message", &notice.key]);
            let mut post = Post::json(to, &notice.fit(matrix)?).with_bearer(&read(token)?);
            post.method = Method::PUT;
            post
        }
        Service::Signal { url, from, to } => {
            Post::json(url.join(&["v2", "send"]), &notice.fit(|message| signal(message, from, to))?)
        }
        Service::WhatsApp { url, token, phone_id, to, template, language } => {
            let template = json!({
                "name": template,
                "language": { "code": language.as_deref().unwrap_or("en") },
                "components": [{ "type": "body", "parameters": notice.fit(whatsapp)? }],
            });
            let body = json!({ "messaging_product": "whatsapp", "to": to, "type": "template", "template": template });
            Post::json(or_usual(url, WHATSAPP_API)?.join(&[phone_id, "messages"]), &body).with_bearer(&read(token)?)
        }
        Service::Webhook { url, secret } => {
            let to = match url {
                MaybeSecret::Open(url) => url.clone(),
                MaybeSecret::Secret(url) => endpoint(read(url)?)?,
            };
            signed(Post::json(to, &notice.fit(|message| webhook(message, notice))?), &notice.key, &read(secret)?)?
        }
    })
}

fn may_pass(service: &Service, answer: &Answer) -> bool {
    match service {
        // Its REST service gives this status for any failure, a lost connection included.
        Service::Signal { .. } => answer.status == 400,
        Service::WhatsApp { .. } => {
            let code = answer.json().pointer("/error/code").and_then(Value::as_u64);
            code.is_some_and(|code| WHATSAPP_PASSING_ERRORS.contains(&code))
        }
        _ => false,
    }
}

/// In UTF-16, which is the most that any of the services counts.
fn characters(text: &str) -> usize {
    text.encode_utf16().count()
}

fn slack(message: &Message) -> Option<Value> {
    let text = message.text(|text| fenced(&escape_html(text)), |link| format!("<{link}>"));
    // `verbatim` keeps Slack from finding mentions and links by itself.
    let section = json!({ "type": "section", "text": { "type": "mrkdwn", "text": text, "verbatim": true } });
    let body = json!({ "text": message.title, "blocks": [section], "unfurl_links": false, "unfurl_media": false });
    (characters(&text) <= SLACK_CHARACTERS).then_some(body)
}

fn discord(message: &Message) -> Option<Value> {
    let text = message.text(fenced, |link| format!("<{link}>"));
    let body = json!({ "content": text, "allowed_mentions": { "parse": [] }, "flags": DISCORD_SUPPRESS_EMBEDS });
    (characters(&text) <= DISCORD_CHARACTERS).then_some(body)
}

fn telegram(message: &Message, chat: &Chat) -> Option<Value> {
    let (text, preview) = (message.html("\n"), json!({ "is_disabled": true }));
    let body = json!({ "chat_id": chat, "text": text, "parse_mode": "HTML", "link_preview_options": preview });
    (characters(&text) <= TELEGRAM_CHARACTERS).then_some(body)
}

fn matrix(message: &Message) -> Option<Value> {
    // An older server ignores `m.mentions`, and looks for @room in the plain body.
    let body = json!({
        "msgtype": "m.text",
        "body": message.text(|text| text.replace('@', "⟨U+0040⟩"), str::to_owned),
        "format": "org.matrix.custom.html",
        "formatted_body": message.html("<br>"),
        "m.mentions": {},
    });
    (body.to_string().len() <= MATRIX_BYTES).then_some(body)
}

fn signal(message: &Message, from: &str, to: &str) -> Option<Value> {
    let text = message.plain();
    let body = json!({ "number": from, "recipients": [to], "message": text, "text_mode": "normal" });
    (text.len() <= SIGNAL_BYTES).then_some(body)
}

/// The template's two parameters, which may hold no line break and no long run of spaces.
fn whatsapp(message: &Message) -> Option<Value> {
    let quote = |text: &str| {
        let text = text.replace('`', "⟨U+0060⟩").replace("    ", "   ⟨U+0020⟩");
        format!("```{}```", text.replace('\n', "⟨\\n⟩"))
    };
    let (title, text) = (&message.title, message.lines(quote, str::to_owned).join(" "));
    let fits = characters(title) + characters(&text) <= WHATSAPP_CHARACTERS;
    fits.then(|| json!([{ "type": "text", "text": title }, { "type": "text", "text": text }]))
}

fn webhook(message: &Message, notice: &Notice) -> Option<Value> {
    let request = |Listed { item, link, .. }: &Listed| {
        let entry = &item.request.entry;
        json!({
            "id": item.id, "caller": entry.caller, "owner": entry.owner, "host": entry.host, "account": entry.account,
            "tool": entry.tool, "summary": visible(&summary(entry)), "expires": item.expires, "link": link,
        })
    };
    let kind = if notice.ids.is_empty() { "test" } else { "approval.requested" };
    let requests: Vec<_> = notice.listed.iter().map(request).collect();
    let text = message.plain();
    let body = json!({ "type": kind, "title": message.title, "text": text, "ids": notice.ids, "requests": requests });
    (text.len() <= WEBHOOK_BYTES).then_some(body)
}

/// As the Standard Webhooks specification has it, so that its libraries can check the message.
fn signed(post: Post, id: &str, secret: &str) -> Result<Post, Failure> {
    let key = secret.strip_prefix("whsec_").map_or_else(|| Ok(secret.into()), |encoded| BASE64.decode(encoded));
    let key = key.map_err(|_| Failure::lasting("what follows whsec_ in `secret` must be Base64"))?;
    let time = Timestamp::now().as_second();
    let content = [format!("{id}.{time}.").as_bytes(), &post.body].concat();
    let signature = BASE64.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), &content));
    Ok(post.with("webhook-id", id).with("webhook-timestamp", time).with("webhook-signature", format!("v1,{signature}")))
}
