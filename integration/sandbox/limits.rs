//! Limits on writes, the network, new processes and privileges.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use gatehouse::policy::Confinement;

use super::is_root;

fn read() -> Confinement {
    Confinement {
        writable: Some(vec![]),
        hidden: vec!["/etc/shadow".into(), "/proc/*/environ".into()],
        ..Confinement::default()
    }
}

/// Ways to change `file` or its folder.
const CHANGES: [&str; 11] = [
    "echo x >> file",
    ": > file",
    "perl -e 'truncate(q(file), 0) or exit 1'",
    "chmod 600 file",
    "touch -d 2001-01-01 file",
    "rm file",
    "mv file other",
    "mkdir new",
    "echo > new",
    "ln -s file new",
    "mkfifo new",
];

in_every_mode! {
    async fn a_read_changes_nothing(host) {
        host.make("echo text > file").await;
        for change in CHANGES.into_iter().chain(["touch file", "echo > /dev/shm/gatehouse-test", "mktemp -p /tmp"]) {
            host.fails(&read(), change).await;
        }
        assert_eq!(host.works(&read(), "ls; cat file; stat -c %a file").await, "file\ntext\n644\n");
    }

    async fn everyday_diagnostics_work_in_a_read(host) {
        host.make("git init -q repo; echo 1 > repo/new; echo shared > ../note").await;
        let note = host.folder.path().join("note");
        for (script, expected) in [
            (format!("ps -o pid= -p {}", std::process::id()), std::process::id().to_string()),
            ("ps aux >/dev/null; ss -tln >/dev/null; df -h >/dev/null; free >/dev/null".into(), String::new()),
            ("cd repo; git status --short".into(), "?? new".into()),
            (format!("cat {}", note.display()), "shared".into()),
            (format!("wc -c <<END\n{}\nEND", "x".repeat(99_999)), "100000".into()),
            ("seq 300000 | sort -S 100K -rn | sed -n 1p".into(), "300000".into()),
            ("diff <(echo a) <(echo a) && echo same >/dev/stdout".into(), "same".into()),
        ] {
            assert_eq!(host.works(&read(), &script).await.trim(), expected, "{script}");
        }
        let beside_a_secret = Confinement { hidden: host.paths(&["repo"]), ..read() };
        let source = "df --output=source ~";
        assert_eq!(host.works(&beside_a_secret, source).await, host.works(&Confinement::default(), source).await);
        if host.account.uid == 0 {
            host.make("echo private > theirs; chown nobody theirs; chmod 600 theirs").await;
            assert_eq!(host.works(&read(), "cat theirs").await, "private\n");
            // What ping needs.
            host.works(&read(), "perl -e 'socket(my $s, 2, 3, 1) or die $!'").await;
        }
    }

    async fn the_private_folder_is_removed(host) {
        let folder = host.works(&read(), "mkdir $TMPDIR/a; echo > $TMPDIR/a/b; [ $(stat -c %a $TMPDIR) = 700 ]; echo $TMPDIR").await;
        host.make(&format!("timeout 20 sh -c 'while [ -e {} ]; do sleep 0.01; done'", folder.trim())).await;
    }

    async fn the_most_specific_path_decides_a_write(host) {
        host.make("mkdir -p rw/free rw/deep/ro/inner outside; for d in rw/deep/ro outside; do echo text > $d/file; done").await;
        let confinement = Confinement {
            writable: Some(host.paths(&["rw", "rw/deep/ro/inner", "rw/free/planted"])),
            read_only: host.paths(&["rw/deep/ro"]),
            ..Confinement::default()
        };
        host.works(&confinement, "touch rw/free/a; echo > rw/deep/ro/inner/b; ln -s ~/outside rw/free/planted").await;
        for folder in ["outside", "rw/deep/ro", "rw/free/planted"] {
            for change in CHANGES {
                host.fails(&confinement, &format!("cd {folder} || exit 0; {change}")).await;
            }
        }
        host.fails(&confinement, "perl -e 'rename(q(rw/deep), q(rw/other)) or exit 1'").await;
        host.fails(&confinement, "ln outside/file rw/free/hard").await;
    }

    async fn no_network_means_no_socket(host) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let _local = UnixListener::bind(host.path("socket")).unwrap();
        std::fs::set_permissions(host.path("socket"), std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
        let closed = Confinement { no_network: true, ..Confinement::default() };
        for script in [
            &format!(": <>/dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port()),
            "perl -MSocket -e 'socket(S, AF_UNIX, SOCK_STREAM, 0) && connect(S, sockaddr_un(q(socket))) or exit 1'",
            "perl -MSocket -e 'socketpair(A, B, AF_UNIX, SOCK_DGRAM, 0) or exit 1'",
        ] {
            host.works(&read(), script).await;
            host.fails(&closed, script).await;
        }
        host.works(&closed, "id -un | cat; perl -MSocket -e 'socketpair(A, B, AF_UNIX, SOCK_STREAM, 0) or die'").await;
    }

    async fn no_subprocess_still_allows_threads(host) {
        let single = Confinement { no_subprocess: true, ..Confinement::default() };
        host.make("seq 300000 > numbers").await;
        host.works(&single, "exec sort --parallel=2 -o sorted numbers").await;
        host.fails(&single, "exec perl -e 'exit(system(q(true)) != 0)'").await;
        host.fails(&single, "exec sh -c '/bin/true; /bin/true'").await;
    }

    async fn no_elevation_disarms_setuid_programs(host) {
        let flag = "grep NoNewPrivs /proc/self/status";
        let bound = Confinement { no_elevation: true, ..Confinement::default() };
        assert_eq!(host.works(&bound, flag).await, "NoNewPrivs:\t1\n");
        if is_root() && host.has_namespaces {
            host.make("echo secret > token").await;
            let hiding = Confinement { hidden: host.paths(&["token"]), ..Confinement::default() };
            assert_eq!(host.works(&hiding, flag).await, "NoNewPrivs:\t0\n");
            let status = host.works(&hiding, "awk '/^CapBnd/ { print $2 }' /proc/self/status").await;
            let sys_admin = 1 << 21;
            assert_eq!(u64::from_str_radix(status.trim(), 16).unwrap() & sys_admin, 0);
        }
    }
}
