//! Who gets in by a link or a session, and when that ends.

use super::*;

const REJECT: &[(&str, &str)] = &[("act", "reject")];

#[test]
fn a_link_is_for_one_person_and_one_pending_request() {
    let rig = rig();
    let (stranger, (held, id), (_other, other)) =
        (Visitor::stranger(&rig), hold(&rig, "touch one"), hold(&rig, "touch two"));
    let (link, events) = (link_to(&rig, &id, Some("alice")), rig.events());
    for _ in 0..2 {
        stranger.get(&format!("{link}?act=reject")).is(200, "touch one");
    }
    assert_eq!(rig.events(), events);

    let renamed = link.replace(&hex::encode("alice"), &hex::encode("carol"));
    let nameless = link.replace(&hex::encode("alice"), "");
    for wrong in [link.replace(&id, &other), link.replace(&id, "nosuch"), renamed, nameless, format!("{link}0")] {
        stranger.get(&wrong).is(404, "does not work");
        stranger.post(&wrong, REJECT).is(404, "does not work");
    }
    for outsider in ["bob", "free"] {
        stranger
            .post(&link_to(&rig, &id, Some(outsider)), REJECT)
            .is(if outsider == "bob" { 404 } else { 403 }, "did not work");
    }
    assert!(!stranger.get(&format!("/r/{id}")).is(200, "Sign in").contains("touch "));
    Visitor::signed_in(&rig, "bob").get(&format!("/r/{id}")).is(404, "no request");
    Visitor::signed_in(&rig, "carol").post(&link, REJECT).is(403, "somebody else");

    // The count of wrong codes is the console's.
    let approve = |code: &str| stranger.post(&link, &[("act", "approve"), ("code", code)]);
    let (code, carols) = (rig.fresh_code("alice"), rig.fresh_code("carol"));
    approve("").is(403, "enter a code");
    approve(&carols).is(403, "code is wrong");
    rig.run("alice", "console", &format!("approve {id} --code 1")).refused(1, "wrong");
    approve("2").is(403, "code is wrong");
    approve(&code).is(403, "Too many wrong codes");
    let code = rig.fresh_code("alice");
    stranger
        .post(&link, &[("act", "approve"), ("reach", "timed"), ("timed_for", "9h"), ("code", &code)])
        .is(403, "to 8h");
    approve(&code).is(200, "Approved");
    held.finish().ok();
    stranger.post(&link, REJECT).is(410, "was approved");

    let carols = link_to(&rig, &other, Some("carol"));
    rig.gatehouse().args(["revoke", "carol"]).run().ok();
    stranger.get(&carols).is(404, "does not work");
}

#[test]
fn a_link_expires_with_its_request() {
    let rig = rig();
    let (stranger, (held, id)) = (Visitor::stranger(&rig), hold(&rig, "touch late"));
    // The shortest life that a policy can give is a minute, which is too long to wait.
    let database = rusqlite::Connection::open(rig.path("gateway/gatehouse.db")).unwrap();
    database.execute("UPDATE approvals SET expires = created", []).unwrap();
    for link in [link_to(&rig, &id, Some("alice")), link_to(&rig, &id, None)] {
        assert!(!stranger.get(&link).is(410, "has expired").contains("touch "));
        stranger.post(&link, &[("act", "approve"), ("code", &rig.fresh_code("alice"))]).is(410, "has expired");
    }
    held.finish().refused(75, "expired");

    let (alice, link) = (Visitor::signed_in(&rig, "alice"), one_time_link(&rig, "alice", "passkey"));
    database.execute("UPDATE passes SET expires = 1", []).unwrap();
    stranger.get(&link).is(410, "no longer works");
    alice.get("/").is(200, "Sign in");
}

#[test]
fn guesses_at_a_rooms_link_lock_nothing_else() {
    let rig = rig();
    let (stranger, (held, id)) = (Visitor::stranger(&rig), hold(&rig, "touch from-a-room"));
    let room = link_to(&rig, &id, None);
    let identify = |name, code: &str| stranger.post(&room, &[("act", "identify"), ("name", name), ("code", code)]);
    assert!(!stranger.get(&room).is(200, "Who are you?").contains("touch "));
    stranger.post(&room, REJECT).is(403, "who you are");
    let [alices, bobs, carols] = ["alice", "bob", "carol"].map(|person| rig.fresh_code(person));
    let refusal = identify("bob", &bobs).is(403, "no approver");
    assert_eq!(identify("nobody", "1").text.split("<body>").last(), refusal.split("<body>").last());

    for _ in 0..3 {
        identify("carol", "1").is(403, "no approver");
    }
    identify("carol", &carols).is(403, "too many");
    for _ in 0..5 {
        stranger.post("/signin", &[("name", "carol"), ("code", "1")]).is(403, "Sign in");
    }
    assert_eq!(rig.events().iter().filter(|event| *event == "wrong_code").count(), 3);
    stranger.post(&one_time_link(&rig, "carol", "signin"), &[("code", &carols)]).is(303, "set-cookie");

    let own = identify("alice", &alices).header("location").to_owned();
    stranger.post(&own, &[("act", "approve"), ("code", &alices)]).is(200, "Approved");
    held.finish().ok();
    stranger.get(&room).is(410, "was approved");
}

#[test]
fn signing_in_takes_a_link_and_a_factor_and_ends_with_the_persons_rights() {
    let rig = rig();
    let stranger = Visitor::stranger(&rig);
    rig.run("carol", "console", "passkey").refused(1, "no authenticator");
    rig.run("claude", "console", "passkey").refused(77, "only a person");
    rig.run("alice", "console", "passkey carol").refused(77, "their own");
    rig.run("bob", "console", "signout alice").refused(77, "permission");
    let (code, link) = (rig.fresh_code("carol"), one_time_link(&rig, "carol", "passkey"));
    stranger.get(&link).is(200, "Welcome, carol");
    stranger.post(&link, &[("code", "1")]).is(403, "code is wrong");
    Visitor { rig: &rig, cookie: format!("gatehouse={}", link.rsplit('/').next().unwrap()) }
        .get("/")
        .is(200, "Sign in");
    stranger.post(&link, &[("code", &code)]).is(303, "HttpOnly; SameSite=Lax");
    stranger.post(&link, &[("code", &rig.fresh_code("carol"))]).is(410, "no longer works");
    Visitor::signed_in(&rig, "carol").post("/passkeys", &[("challenge", "")]).is(403, "takes a new link");

    let (_held, id) = hold(&rig, "GATEHOUSE_WAIT=0 touch paused");
    rig.gatehouse().args(["pause", "--host", "web1"]).run().ok();
    for path in ["/".to_owned(), format!("/r/{id}")] {
        Visitor::signed_in(&rig, "carol").get(&path).is(200, "has paused the host web1");
    }

    let (key, point) = (rig.machine.key("carol"), "B".repeat(86) + "A");
    let endpoint = format!("http://{}:{PORT}/pushed", rig.machine.address);
    let device: [(&str, &str); 3] = [("endpoint", endpoint.as_str()), ("p256dh", &point), ("auth", &"A".repeat(22))];
    let endings: [&[&[&str]]; 3] = [
        &[&["signout", "carol"]],
        &[&["revoke", "carol"], &["reinstate", "carol"]],
        &[&["revoke", "--key", &key], &["reinstate", "--key", &key]],
    ];
    for commands in endings {
        let carol = Visitor::signed_in(&rig, "carol");
        assert!(!carol.get("/devices").is(200, "Your devices").contains("/pushed"));
        carol.post("/push", &[("endpoint", &endpoint.replace("http", "ftp")), device[1], device[2]]).is(400, "https");
        carol.post("/push", &[device[0], device[1], ("auth", "AA")]).is(400, "keys");
        carol.post("/push", &device).is(303, "/devices");
        Visitor::signed_in(&rig, "bob").post("/push/remove", &[("id", device[0].1)]).is(303, "/devices");
        carol.get("/devices").is(200, "/pushed");
        for command in commands {
            rig.gatehouse().args(*command).run().ok();
        }
        carol.get("/").is(200, "Sign in");
    }

    let carol = Visitor::signed_in(&rig, "carol");
    rig.reconfigure(|config| config.replace("role = 'admin'", ""));
    carol.get("/").is(200, "Nothing is waiting");
    rig.reconfigure(|config| config.replace(&key, "{key:another}"));
    carol.get("/").is(200, "Sign in");
}
