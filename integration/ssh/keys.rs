//! Kinds of key, certificates and algorithms, on both legs.

use std::sync::Arc;

use russh::keys::{HashAlg, PrivateKeyWithHashAlg, PublicKeyOrCertificate, load_secret_key};
use russh::{Preferred, client};

use super::*;

/// Makes `keys/KEY-cert.pub`, which ssh finds by itself.
fn certify(rig: &Rig, authority: &str, key: &str, options: &str) {
    rig.machine.key(key);
    locally(rig, &format!("ssh-keygen -q -s keys/{authority} -I test {options} keys/{key}.pub")).run().ok();
}

fn add_client(rig: &Rig, kind: &str) {
    let key = rig.machine.key_of_kind(kind, kind);
    rig.reconfigure(|config| format!("{config}\n[clients.{kind}]\nowner = 'alice'\nkeys = ['{key}']\n"));
}

struct AnyHost;

impl client::Handler for AnyHost {
    type Error = russh::Error;

    async fn check_server_key(&mut self, _: &PublicKeyOrCertificate) -> Result<bool, russh::Error> {
        Ok(true)
    }
}

/// For what the OpenSSH at hand may be unable or unwilling to do.
#[tokio::main(flavor = "current_thread")]
async fn russh_logs_in(rig: &Rig, preferred: Preferred, key: &str, hash: Option<HashAlg>) -> bool {
    let mut config = client::Config::default();
    config.preferred = preferred;
    let mut handle = client::connect(Arc::new(config), (rig.machine.address, GATEWAY_PORT), AnyHost).await.unwrap();
    let key = PrivateKeyWithHashAlg::new(Arc::new(load_secret_key(rig.machine.key_path(key), None).unwrap()), hash);
    handle.authenticate_publickey_direct("console", key).await.unwrap().success()
}

#[test]
fn a_client_that_insists_on_post_quantum_key_exchange_logs_in() {
    assert!(russh_logs_in(&Rig::new(), Preferred::POST_QUANTUM, "free", None));
}

#[test]
fn callers_use_ecdsa_and_rsa_but_never_with_sha_1() {
    let rig = Rig::new();
    for (kind, algorithm) in [("ecdsa", "ecdsa-sha2-nistp256"), ("rsa", "rsa-sha2-256")] {
        add_client(&rig, kind);
        let only = format!("-oPubkeyAcceptedAlgorithms={algorithm}");
        ROUTES.iter().for_each(|route| drop(rig.client("ssh", kind).args([&only, *route, "true"]).run().ok()));
    }
    assert!(russh_logs_in(&rig, Preferred::DEFAULT, "rsa", Some(HashAlg::Sha512)));
    assert!(!russh_logs_in(&rig, Preferred::DEFAULT, "rsa", None));
}

#[test]
fn offering_a_known_key_without_signing_is_no_login() {
    let rig = Rig::new();
    std::fs::remove_file(rig.machine.key_path("alice")).unwrap();
    let ran = rig.client("ssh", "alice").args(["-v", "web1", "touch made"]).run();
    assert!(ran.refused(255, "Permission denied").contains("Server accepts key"));
    // Nor does it lend its name to a key that does sign.
    let other = format!("-oIdentityFile={}", rig.machine.key_path("alice").display());
    rig.client("ssh", "claude").args([&other, "web1", "true"]).run().ok();
    assert!(rig.audit().iter().all(|record| record["caller"] == "claude"));
}

#[test]
fn a_user_certificate_counts_only_with_the_right_authority_principal_dates_and_options() {
    let rig = Rig::with_config("user_ca_keys = ['{key:ca}']");
    rig.machine.key("foreign");
    let rsa_authority = rig.machine.key_of_kind("rsa-ca", "rsa");
    rig.reconfigure(|config| config.replace("user_ca_keys = [", &format!("user_ca_keys = ['{rsa_authority}', ")));
    for (authority, options, works) in [
        ("ca", "-n free -V -1m:+5m", true),
        ("ca", "-n nobody,free -O source-address=192.0.2.0/24,127.0.0.0/8", true),
        ("rsa-ca", "-n free -t rsa-sha2-512", true),
        ("rsa-ca", "-n free -t ssh-rsa", false),
        ("foreign", "-n free", false),
        ("ca", "-n nobody", false),
        ("ca", "", false),
        ("ca", "-n free,alice", false),
        ("ca", "-n free -h", false),
        ("ca", "-n free -V -10m:-5m", false),
        ("ca", "-n free -V +5m:+10m", false),
        ("ca", "-n free -O source-address=192.0.2.0/24", false),
        ("ca", "-n free -O force-command=true", false),
        ("ca", "-n free -O critical:unknown@example.com", false),
    ] {
        certify(&rig, authority, "holder", options);
        let ran = rig.run("holder", "jump-web1", "true");
        assert_eq!(
            (ran.status == 0, ran.stderr.contains("Permission denied")),
            (works, !works),
            "{authority} {options}"
        );
    }
    assert!(rig.audit().iter().all(|record| record["caller"] == "free"));

    certify(&rig, "ca", "holder", "-n free -O clear");
    rig.run("holder", "web1", "true").ok();
    rig.client("ssh", "holder").args(["-tt", "web1"]).run().refused(77, "terminal_open");
    rig.client("ssh", "holder").args(["-tt", "web1", "bash"]).run().refused(77, "terminal_open");
    let own_sshd = format!("{}:{SSHD_PORT}", rig.machine.address);
    rig.client("ssh", "holder").args(["-W", &own_sshd, "web1"]).run().refused(255, "tunnel_open");
}

/// Replaces how web1's key is known.
fn trust(rig: &Rig, setting: &str) {
    let is_trust = |line: &&str| line.starts_with("host_keys") || line.starts_with("host_ca_keys");
    rig.reconfigure(|config| config.replace(config.lines().find(is_trust).unwrap(), setting));
}

fn restart_sshd_with(rig: &mut Rig, settings: &str) {
    rig.write("sshd_config", &format!("{settings}\n{}", rig.machine.read("sshd_config")));
    rig.start_sshd();
}

#[test]
fn a_host_is_pinned_by_any_one_of_its_keys_but_never_proves_it_with_sha_1() {
    let mut rig = Rig::new();
    let keys = ["ecdsa", "rsa"].map(|kind| rig.machine.key_of_kind(kind, kind));
    restart_sshd_with(&mut rig, "HostKey {dir}/keys/ecdsa\nHostKey {dir}/keys/rsa");
    for key in &keys {
        trust(&rig, &format!("host_keys = ['{key}']"));
        rig.run("free", "web1", "true").ok();
    }
    restart_sshd_with(&mut rig, "HostKeyAlgorithms ssh-rsa,ssh-ed25519");
    trust(&rig, &format!("host_keys = ['{0}', '{0}']", keys[1]));
    rig.run("free", "web1", "true").refused(69, "no key of the pinned kind");
}

#[test]
fn a_host_certificate_counts_only_with_the_right_authority_name_and_dates() {
    let mut rig = Rig::new();
    let [authority, _] = ["ca", "foreign"].map(|name| rig.machine.key(name));
    let address = rig.machine.address;
    for (number, (signer, options, works)) in [
        ("ca", "-h -n web1".to_owned(), true),
        ("ca", format!("-h -n other,{address}"), true),
        ("ca", "-h -n other".to_owned(), false),
        ("ca", "-h -n web1 -V -10m:-5m".to_owned(), false),
        ("foreign", "-h -n web1".to_owned(), false),
    ]
    .into_iter()
    .enumerate()
    {
        certify(&rig, signer, "sshd", &options);
        restart_sshd_with(&mut rig, if number == 0 { "HostCertificate {dir}/keys/sshd-cert.pub" } else { "" });
        // A host that has changed gets a new pool, without the old one's connections or back-off.
        trust(&rig, &format!("host_ca_keys = ['{authority}', '{{key:unused{number}}}']"));
        let ran = rig.run("free", "web1", "true");
        assert_eq!((ran.status == 0, ran.stderr.contains("not trusted")), (works, !works), "{options}: {}", ran.stderr);
    }
}

#[test]
fn a_login_by_certificate_names_the_real_caller() {
    let sshd = "TrustedUserCAKeys {dir}/gateway/hostkeys/ca_ed25519.pub";
    let rig = Rig::with(Setup { web1: "login = 'certificate'", sshd, ..Setup::default() });
    rig.write("authorized_keys", "");
    for caller in ["free", "claude"] {
        rig.run(caller, "web1", "true").ok();
        rig.sshd.as_ref().unwrap().wait_for(&format!("ID gatehouse:{caller} "));
    }
    rig.client("ssh", "free").args(["-tt", "web1", "test -t 0"]).run().ok();
}

#[test]
fn no_extension_of_the_hosts_reaches_the_caller() {
    let mut rig = Rig::new();
    rig.machine.key_of_kind("ecdsa", "ecdsa");
    restart_sshd_with(&mut rig, "HostKey {dir}/keys/ecdsa");
    let options =
        "IgnoreUnknown ObscureKeystrokeTiming\nObscureKeystrokeTiming yes\nUpdateHostKeys yes\nCompression yes";
    rig.write("ssh_config", &format!("{options}\n{}", rig.machine.read("ssh_config")));
    // The host's real key is still known, as it is to whoever used to log in directly.
    let known = rig.write("known_hosts", &format!("web1 {{key:sshd}}\n{}", rig.machine.read("known_hosts")));
    let before = std::fs::read(&known).unwrap();
    for route in ROUTES {
        assert_eq!(seen(rig.run("free", route, "true")), (0, "".into(), "".into()));
        let typed = rig.client("ssh", "free").args(["-vv", "-tt", route, "head -n 1"]).feed("keys\n").finish();
        assert!(!typed.stderr.contains("hostkeys-00") && !typed.stderr.contains("ping@"), "{}", typed.stderr);
        assert_eq!(typed.ok(), "keys\r\nkeys\r\n");
    }
    assert_eq!(std::fs::read(&known).unwrap(), before);
}
