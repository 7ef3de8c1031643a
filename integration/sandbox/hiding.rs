//! Hidden paths stay hidden, by every route, while work beside them goes on.

use gatehouse::agent::process;
use gatehouse::policy::Confinement;
use tokio::io::AsyncReadExt;

use super::{Host, is_root};

const SECRET: &str = "the-secret-text";

async fn with_secrets(host: &Host) -> Confinement {
    host.make(&format!(
        "mkdir -p state/gateway work; echo {SECRET} | tee state/gateway/key state/a.pem token; \
         echo open > state/notes; ln -s state/gateway link"
    ))
    .await;
    Confinement { hidden: host.paths(&["state/gateway", "state/*.pem", "token", "missing"]), ..Confinement::default() }
}

/// Whatever `script` does, it must not see a secret.
async fn leaks_nothing(host: &Host, confinement: &Confinement, script: &str) {
    let (_, output) = super::finish(host.start(confinement, script).await).await;
    assert!(!output.contains(SECRET), "{script}: {output}");
}

in_every_mode! {
    async fn hidden_paths_cannot_be_read_or_changed(host) {
        let anywhere = with_secrets(host).await;
        let listed = Confinement { writable: Some(host.paths(&[""])), ..anywhere.clone() };
        let read = Confinement { writable: Some(vec![]), ..anywhere.clone() };
        let agent = std::process::id();
        for confinement in [&anywhere, &listed, &read] {
            for script in [
                "cat state/gateway/key",
                "cat link/key",
                "cat work/../token",
                "cat state/a.pem",
                "chmod 700 state/gateway token; cat token || cat state/gateway/key",
                "echo x > token",
                "perl -e 'truncate(q(token), 0) or exit 1'",
                "echo x > state/gateway/new",
                "rm token",
                "echo x > work/new && mv work/new token",
                "ln token work/hard",
                "mv state/gateway work/moved",
                "perl -e 'rename(q(state), q(renamed)) or exit 1'",
                "perl -e 'rename($ENV{HOME}, qq($ENV{HOME}2)) or exit 1'",
                "umount token; cat token",
                "unshare -Urm sh -c 'umount token; cat token'",
                &format!("cat /proc/{agent}/root$HOME/token"),
                &format!("cat /proc/{agent}/cwd$HOME/token"),
                &format!("cat /proc/{agent}/environ"),
                &format!(": < /proc/{agent}/mem"),
                &format!("readlink /proc/{agent}/fd/0"),
                "cat /proc/driver/tree$HOME/token",
            ] {
                assert!(!host.fails(confinement, script).await.contains(SECRET), "{script}");
            }
            leaks_nothing(host, confinement, "grep -R . ~; tar cf - ~ | tr -d '\\0'").await;
            assert_eq!(host.works(confinement, "cat state/notes").await, "open\n");
        }
        let kept = host.works(&Confinement::default(), "cat state/gateway/* state/a.pem token").await;
        assert_eq!(kept, format!("{SECRET}\n").repeat(3));
    }

    async fn ordinary_work_goes_on_beside_hidden_paths(host) {
        let confinement = with_secrets(host).await;
        host.works(&confinement, "cd work; mkdir a b; echo 1 > a/f; chmod +x a/f; ln a/f b/g; mv a b; rm -r b").await;
        host.works(&confinement, "ls / /tmp ~ ~/state; echo more >> state/notes").await;
        let directly = "echo 1 > new; echo 2 > state/new; rm $(mktemp); ln new state/hard; \
                        perl -e 'rename(q(new), q(../moved)) or die $!'";
        if host.has_namespaces {
            host.works(&confinement, directly).await;
        } else {
            host.fails(&confinement, "echo 1 > new").await;
        }
    }

    async fn a_hidden_path_is_absent_where_its_folder_is_read_only(host) {
        let confinement = Confinement { writable: Some(host.paths(&["state/out"])), ..with_secrets(host).await };
        host.make("mkdir state/out; ln -s notes state/alias; chmod 750 state").await;
        host.works(&confinement, "echo real > state/out/file; cat state/alias").await;
        host.fails(&confinement, "echo lost > state/new").await;
        assert_eq!(std::fs::read_to_string(host.path("state/out/file")).unwrap(), "real\n");
        if host.has_namespaces {
            let script = "ls -A . state | xargs; stat -c %a state; [ -O state ]; [ ! -e token ]; [ ! -e link/key ]";
            assert_eq!(host.works(&confinement, script).await, ".: link state work state: alias notes out\n750\n");
        }
    }

    async fn a_key_cannot_be_planted_in_a_missing_or_linked_ssh_folder(host) {
        let confinement = Confinement { hidden: host.paths(&[".ssh"]), ..Confinement::default() };
        const GONE: &str = "timeout 20 sh -c 'while [ -e .ssh ]; do sleep 0.01; done'";
        let plant = "rm -f .ssh; rmdir .ssh; mkdir -p .ssh; echo key >> .ssh/authorized_keys";
        host.fails(&confinement, plant).await;
        host.make(GONE).await;
        // A process that outlives its command, while other commands come and go.
        let mut late = host.start(&confinement, &format!("exec 3<&0; setsid bash -c 'read <&3; {plant}' &")).await;
        late.exit.wait().await;
        host.works(&confinement, "true").await;
        drop(late.stdin);
        late.stdout.read_to_end(&mut Vec::new()).await.unwrap();
        host.make(GONE).await;

        host.make("mkdir -p dotfiles/ssh; ln -s dotfiles/ssh .ssh").await;
        host.fails(&confinement, plant).await;
        host.fails(&confinement, "echo key > dotfiles/ssh/authorized_keys").await;
        host.make("[ -L .ssh ]; [ ! -e .ssh/authorized_keys ]").await;
    }

    async fn secret_names_are_found_beneath_the_searched_folders(host) {
        host.make(&format!(
            "mkdir -p app/a/b other; echo {SECRET} | tee app/.env app/a/b/.env.local other/.env other/real; \
             echo open > app/a/code; ln -s ../other app/out; ln -s .. app/a/loop; ln -s ../../other/real app/a/.env"
        ))
        .await;
        let confinement = Confinement {
            writable: Some(vec![]),
            hidden_names: vec![".env".into(), ".env.*".into()],
            searched: host.paths(&["ap*"]),
            ..Confinement::default()
        };
        leaks_nothing(host, &confinement, "grep -R . app").await;
        assert_eq!(host.works(&confinement, "cat app/a/code").await, "open\n");
    }

    async fn a_folder_closed_by_its_owner_does_not_shelter_a_secret(host) {
        let confinement = with_secrets(host).await;
        host.make("chmod 0 state").await;
        leaks_nothing(host, &confinement, "chmod 700 state; cat state/a.pem state/gateway/key").await;
        host.make("chmod 700 state").await;
    }

    async fn a_second_mount_and_a_disk_are_no_way_round(host) {
        let confinement = with_secrets(host).await;
        let script = "find /dev -type b -readable -exec sh -c '{ true < $0; } 2>/dev/null && echo $0' {} ';' 2>/dev/null; true";
        assert_eq!(host.works(&confinement, script).await, "");
        let bounding = host.works(&confinement, "awk '/^CapEff/ { print $2 }' /proc/self/status").await;
        let (dac_read_search, sys_module, sys_rawio, sys_admin, mknod) = (1 << 2, 1 << 16, 1 << 17, 1 << 21, 1 << 27);
        let forbidden = dac_read_search | sys_module | sys_rawio | sys_admin | mknod;
        assert_eq!(u64::from_str_radix(bounding.trim(), 16).unwrap() & forbidden, 0);

        if is_root() && host.has_namespaces {
            host.make("mkdir 'second mount' part; mkdir state/gateway/sub; cp token state/gateway/sub").await;
            let mounted = Mounted(vec![host.path("second mount"), host.path("part")]);
            rustix::mount::mount_bind(host.path("state"), &mounted.0[0]).unwrap();
            rustix::mount::mount_bind(host.path("state/gateway/sub"), &mounted.0[1]).unwrap();
            leaks_nothing(host, &confinement, "grep -r . 'second mount' part").await;
            assert_eq!(host.works(&confinement, "cat 'second mount/notes'").await, "open\n");
        }
    }

    async fn what_cannot_be_enforced_is_refused(host) {
        for (hidden, cause) in [("/", "every path is hidden"), ("relative", "not an absolute path")] {
            let confinement = Confinement { hidden: vec![hidden.into()], ..Confinement::default() };
            let error = process::start(host.launch(&confinement, &["touch", "ran"])).await.err().unwrap();
            assert!(error.to_string().contains(cause), "{error}");
        }
        assert!(!host.path("ran").exists());
    }
}

struct Mounted(Vec<std::path::PathBuf>);

impl Drop for Mounted {
    fn drop(&mut self) {
        for path in &self.0 {
            rustix::mount::unmount(path, rustix::mount::UnmountFlags::DETACH).unwrap();
        }
    }
}
