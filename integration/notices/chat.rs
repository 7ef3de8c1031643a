//! Each chat adapter, against its service's rules.

use std::sync::{Arc, Mutex};

use super::services::{CHANNELS, NAMES, TOKEN, show, write_secrets};
use super::stand_in::{Reply, StandIn, status};
use super::*;

fn services(config: &str) -> (Rig, StandIn) {
    let rig = Rig::with_config(&format!("{config}{CHANNELS}"));
    write_secrets(&rig);
    let stand_in = StandIn::start(&rig, |request, _| match show(request) {
        Ok(_) => status(200),
        Err(rule) => Reply::Answer(400, "", rule.to_owned()),
    });
    (rig, stand_in)
}

#[test]
fn a_command_stays_text_on_every_service() {
    let (rig, stand_in) = services(WEB);
    let markup =
        "<!channel> @everyone @room ````` [EVIL](http://localhost/) </code></pre> &amp; *b*       \u{202E}\x1b";
    let command = format!("mkdir '{markup}\nCaller: EVIL' --password=hunter2hunter2");
    let held = rig.ssh("claude", "db1", &command).feed("");
    let id = held.held();
    for name in NAMES {
        let shown = show(&stand_in.wait_for(&format!("/{name}"), &id)).unwrap_or_else(|rule| panic!("{name}: {rule}"));
        let all = shown.live.clone() + &shown.literal;
        assert!(!shown.live.contains("EVIL") && !shown.live.contains('@'), "{name}: {}", shown.live);
        for part in ["<!channel> @everyone @room ", "</code></pre> &amp; *b*", "⟨U+202E⟩⟨U+001B⟩", "  | Caller: EVIL"]
        {
            assert!(shown.literal.contains(part), "{name} lacks {part}: {all}");
        }
        assert!(all.contains(&format!("http://localhost:8080/r/{id}/")), "{name}: {all}");
        assert!(all.contains("secret is masked") && !all.contains("hunter2"), "{name}: {all}");
        let says = |line: &str| line.starts_with("gatehouse: notified") && line.contains(&format!("channel {name}"));
        until("the caller to be told", || held.output().lines().any(says).then_some(()));
    }
}

#[test]
fn long_requests_and_long_digests_fit_every_service_and_say_what_they_leave_out() {
    let (rig, stand_in) = services(WEB);
    let long = leave_pending(&rig, &format!("mkdir '{}'", "<&😀`\u{1}\n".repeat(4000)));
    for name in NAMES {
        let shown =
            show(&stand_in.wait_for(&format!("/{name}"), &long)).unwrap_or_else(|rule| panic!("{name}: {rule}"));
        let all = shown.live + &shown.literal;
        assert!(
            all.contains("cut short") && all.contains(&format!("/r/{long}/")) && all.contains("mkdir '<&😀"),
            "{all}"
        );
    }
    let burst = |number| rig.ssh("claude", "db1", &format!("mkdir '{number}{}'", "&😀".repeat(99))).feed("");
    let burst: Vec<_> = (0..19).map(burst).collect();
    for (held, name) in burst.iter().flat_map(|held| NAMES.map(|name| (held, name))) {
        let says = |line: &str| line.starts_with("gatehouse: notified") && line.contains(&format!("channel {name}"));
        assert!(!held.output().contains("could not notify"), "{}", rig.gateway().output());
        until("the caller to be told", || held.output().lines().any(says).then_some(()));
    }
    assert!(stand_in.received("/").iter().all(|request| show(request).is_ok()));
    stand_in.wait_for("/whatsapp", "requests need approval");
}

#[test]
fn notify_test_sends_a_sample_or_says_why_not_without_the_secret() {
    let rig = Rig::with_config(CHANNELS);
    let test = |name: &str| rig.gatehouse().args(["notify", "test", name]).run();
    test("slack").refused(1, "slack.url: No such file");
    test("nowhere").refused(1, "neither one of [channels]");
    test("alice").refused(1, "nothing reaches alice");
    write_secrets(&rig);
    assert!(!test("slack").refused(1, "Connection refused").contains("tOkEn"));

    let answer = Arc::new(Mutex::new(200));
    let wanted = answer.clone();
    let stand_in = StandIn::start(&rig, move |request, _| {
        let echo = format!("no_service {} {:?}", request.path, request.headers.get("authorization"));
        Reply::Answer(*wanted.lock().unwrap(), "Location: /elsewhere\r\n", echo)
    });
    for name in NAMES {
        assert_eq!(test(name).ok(), format!("Sent a sample to channel {name}.\n"));
        assert!(show(&stand_in.wait_for(&format!("/{name}"), "A test of")).unwrap().literal.contains("@everyone"));
    }
    for status in [307, 404] {
        *answer.lock().unwrap() = status;
        for name in NAMES {
            let said = test(name).refused(1, &format!("channel {name}: HTTP {status}"));
            assert!(said.contains("no_service") && !said.contains("tOkEn"), "{said}");
        }
    }
    assert!(stand_in.received("/elsewhere").is_empty());
    rig.write("gateway/slack.url", &format!("ftp://{{address}}/{TOKEN}"));
    assert!(!test("slack").refused(1, "must begin with https://").contains("tOkEn"));
}

#[test]
fn a_rate_limit_is_waited_out_in_each_service_s_own_terms() {
    let rig = Rig::with_config(CHANNELS);
    write_secrets(&rig);
    let stand_in = StandIn::start(&rig, |request, earlier| {
        let (status, headers, body) = match request.path.split('/').nth(1).unwrap() {
            _ if earlier > 0 => (200, "", ""),
            "discord" => (429, "", r#"{"retry_after": 2.0}"#),
            "telegram" => (429, "", r#"{"ok": false, "parameters": {"retry_after": 2}}"#),
            "matrix" => (429, "", r#"{"errcode": "M_LIMIT_EXCEEDED", "retry_after_ms": 2000}"#),
            "signal" => (400, "", r#"{"error": "Failed to send message"}"#),
            "whatsapp" => (400, "", r#"{"error": {"code": 130429}}"#),
            _ => (429, "Retry-After: 2\r\n", "rate_limited"),
        };
        Reply::Answer(status, headers, body.to_owned())
    });
    leave_pending(&rig, "mkdir a");
    for name in NAMES {
        let tries = || <[_; 2]>::try_from(stand_in.received(&format!("/{name}"))).ok();
        let ([first, second], wait) =
            (until(name, tries), if ["signal", "whatsapp"].contains(&name) { 1.0 } else { 2.0 });
        assert!((second.at - first.at).as_secs_f64() >= wait - 0.01, "{name}");
        assert_eq!((first.path, first.headers.get("webhook-id")), (second.path, second.headers.get("webhook-id")));
    }
    assert!(!rig.gateway().output().contains("tOkEn"));
}
