//! Web Push, received as a push service and a browser would.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use gatehouse::store::Store;
use gatehouse::store::subscriptions::Subscription;
use ring::{aead, agreement, hmac, signature};
use serde_json::Value;

use super::stand_in::{PORT, Received, StandIn, status};
use super::*;

const AUTH: [u8; 16] = [7; 16];

#[test]
fn a_device_decrypts_its_push_and_dead_subscriptions_are_dropped() {
    let rig = Rig::with_config(WEB);
    let service = format!("http://{}:{PORT}", rig.machine.address);
    let stand_in = StandIn::start(&rig, |request, _| status(request.path[1..].parse().unwrap()));
    let private = agreement::EphemeralPrivateKey::generate(&agreement::ECDH_P256, &ring::rand::SystemRandom::new());
    let private = private.unwrap();
    let public = private.compute_public_key().unwrap().as_ref().to_vec();
    let store = Store::open(&rig.path("gateway/gatehouse.db")).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    for (person, status, p256dh) in [
        ("alice", 201, &public),
        ("alice", 404, &public),
        ("alice", 410, &public),
        ("alice", 500, &public),
        ("alice", 202, &vec![4; 65]),
        ("bob", 200, &public),
    ] {
        let (endpoint, auth) = (format!("{service}/{status}"), AUTH.to_vec());
        let device = Subscription { person: person.to_owned(), endpoint, p256dh: p256dh.clone(), auth };
        runtime.block_on(store.write(move |store| store.add_subscription(&device, jiff::Timestamp::now()))).unwrap();
    }

    let held = rig.ssh("claude", "db1", &format!("mkdir {}", "日".repeat(5000))).feed("");
    let id = held.held();
    held.wait_for("notified alice by push");
    let push = stand_in.wait_for("/201", "");
    assert!(push.body.len() <= 4096 && push.headers["content-encoding"] == "aes128gcm");
    assert!((60..=600).contains(&push.headers["ttl"].parse().unwrap()));
    assert_eq!(claims(&push)["aud"], service);
    let shown = decrypt(&push.body, private, &public);
    let [title, body, url] = ["title", "body", "url"].map(|key| shown[key].as_str().unwrap());
    assert!(title.contains(&id) && body.contains("mkdir 日日") && body.contains("cut short"), "{shown}");
    assert!(url.starts_with(&format!("http://localhost:8080/r/{id}/")));

    let devices = until("the dead ones to go", || {
        Some(runtime.block_on(store.read(|store| store.subscriptions("alice"))).unwrap()).filter(|left| left.len() == 2)
    });
    assert!(devices.iter().all(|device| device.endpoint.ends_with("/201") || device.endpoint.ends_with("/500")));
    assert!(stand_in.received("/200").is_empty() && !rig.gateway().output().contains(&service));
}

/// Those of the VAPID token, once its signature is checked (RFC 8292).
fn claims(push: &Received) -> Value {
    let (token, key) = push.headers["authorization"].strip_prefix("vapid t=").unwrap().split_once(", k=").unwrap();
    let (signed, given) = token.rsplit_once('.').unwrap();
    let key = signature::UnparsedPublicKey::new(&signature::ECDSA_P256_SHA256_FIXED, BASE64.decode(key).unwrap());
    key.verify(signed.as_bytes(), &BASE64.decode(given).unwrap()).unwrap();
    let claims: Value = serde_json::from_slice(&BASE64.decode(signed.split_once('.').unwrap().1).unwrap()).unwrap();
    assert!((1..86_400).contains(&(claims["exp"].as_i64().unwrap() - jiff::Timestamp::now().as_second())));
    claims
}

/// Step by step as in section 3.4 of RFC 8291.
fn decrypt(message: &[u8], private: agreement::EphemeralPrivateKey, public: &[u8]) -> Value {
    let mac = |key: &[u8], data: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), data).as_ref().to_vec();
    let (salt, (sender, record)) = (&message[..16], message[21..].split_at(message[20].into()));
    assert!(record.len() <= u32::from_be_bytes(message[16..20].try_into().unwrap()) as usize);
    let peer = agreement::UnparsedPublicKey::new(&agreement::ECDH_P256, sender);
    let shared = agreement::agree_ephemeral(private, &peer, <[u8]>::to_vec).unwrap();
    let root = mac(salt, &mac(&mac(&AUTH, &shared), &[b"WebPush: info\0", public, sender, &[1]].concat()));
    let key = aead::UnboundKey::new(&aead::AES_128_GCM, &mac(&root, b"Content-Encoding: aes128gcm\0\x01")[..16]);
    let nonce = aead::Nonce::try_assume_unique_for_key(&mac(&root, b"Content-Encoding: nonce\0\x01")[..12]);
    let mut record = record.to_vec();
    let plain = aead::LessSafeKey::new(key.unwrap()).open_in_place(nonce.unwrap(), aead::Aad::empty(), &mut record);
    serde_json::from_slice(plain.unwrap().strip_suffix(&[2]).unwrap()).unwrap()
}
