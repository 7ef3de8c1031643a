//! SFTP packets that no ordinary client sends.

use std::io::{Read, Write};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use gatehouse::sftp::{Attributes, Code, MAX_HANDLES, OpenFlags, Packets, Reply, Request};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::{SECRET, assert_secrets_kept, furnish, rig};
use crate::rig::{HOSTS, Rig, Start};

struct Client {
    ssh: Child,
    packets: Packets,
}

impl Client {
    fn new(rig: &Rig, host: &str) -> Client {
        let mut ssh = rig.client("ssh", "worker");
        ssh.args(["-s", host, "sftp"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut client = Client { ssh: ssh.spawn().unwrap(), packets: Packets::default() };
        assert!(matches!(client.ask(Request::Init), Reply::Version(_)));
        client
    }

    fn ask(&mut self, request: Request) -> Reply {
        self.ask_all(&[request]).remove(0)
    }

    /// Sends all before it reads any answer.
    fn ask_all(&mut self, requests: &[Request]) -> Vec<Reply> {
        let bytes: Vec<u8> = requests.iter().zip(0..).flat_map(|(request, id)| request.encode(id)).collect();
        self.ssh.stdin.as_mut().unwrap().write_all(&bytes).unwrap();
        let (mut replies, mut block) = (Vec::new(), [0; 4096]);
        while replies.len() < requests.len() {
            if let Some(packet) = self.packets.take().unwrap() {
                replies.push((packet.id(), Reply::decode(&packet.into_bytes()).unwrap()));
            } else {
                let count = self.ssh.stdout.as_mut().unwrap().read(&mut block).unwrap();
                assert_ne!(count, 0, "the session ended");
                self.packets.push(&block[..count]);
            }
        }
        replies.sort_by_key(|(id, _)| *id);
        replies.into_iter().map(|(_, reply)| reply).collect()
    }

    fn handle(&mut self, request: Request) -> Bytes {
        handle_in(self.ask(request)).unwrap()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.ssh.kill().unwrap();
        self.ssh.wait().unwrap();
    }
}

fn open(path: &'static str, flags: u32) -> Request {
    Request::Open { path: path.into(), flags: OpenFlags(flags), attributes: Attributes::default() }
}

fn handle_in(reply: Reply) -> Option<Bytes> {
    if let Reply::Handle(handle) = reply { Some(handle) } else { None }
}

fn code(reply: &Reply) -> Code {
    if let Reply::Status(status) = reply { status.code } else { panic!("no status: {reply:?}") }
}

#[test]
fn flags_and_handles_give_no_more_than_the_path_does() {
    let rig = rig();
    for host in HOSTS {
        furnish(&rig);
        let mut client = Client::new(&rig, host);
        let (read_only, other) = (client.handle(open("ro/file", 1)), client.handle(open("work/app/code", 3)));
        let attributes = Attributes { mode: Some(0o777), ..Attributes::default() };
        let copy = Request::CopyData { from: other, from_offset: 0, length: 1, to: read_only.clone(), to_offset: 2 };
        for (request, expected) in [
            (open("ro/file", OpenFlags::READ | OpenFlags::TRUNCATE), Code::PermissionDenied),
            (open("ro/new", OpenFlags::CREATE), Code::PermissionDenied),
            (open("work/vault/key", 0), Code::NoSuchFile),
            (open("work/vault/key\0.txt", 1), Code::BadMessage),
            (Request::FsetStat { handle: read_only.clone(), attributes }, Code::PermissionDenied),
            (Request::Write { handle: read_only, offset: 0, data: "x".into() }, Code::Failure),
            (copy, Code::Failure),
            (Request::Read { handle: "none".into(), offset: 0, length: 9 }, Code::Failure),
            (Request::Stat { path: "work/vault".into(), follow: false }, Code::NoSuchFile),
            (Request::Stat { path: "work/app/to-vault/".into(), follow: false }, Code::NoSuchFile),
            (Request::ExpandPath { path: "~/work/app/to-vault".into() }, Code::NoSuchFile),
            (Request::Unknown { name: "other@example.com".into() }, Code::Unsupported),
        ] {
            assert_eq!(code(&client.ask(request.clone())), expected, "{host}: {request:?}");
        }
        let Reply::Status(status) = client.ask(open("ro/file", 2)) else { panic!() };
        assert!(status.message.starts_with("gatehouse: denied:"), "{status}");

        // A link that is moved into place, with the next request already on its way.
        let moved = Request::Rename { from: "work/app/to-vault".into(), to: "work/app/innocent".into(), replace: true };
        let replies = client.ask_all(&[moved, open("work/app/innocent/key", 1)]);
        assert_eq!(replies.iter().map(code).collect::<Vec<_>>(), [Code::Ok, Code::NoSuchFile]);

        let opened = client.ask_all(&vec![open("ro/file", 1); MAX_HANDLES + 9]).into_iter().filter_map(handle_in);
        assert_eq!(opened.count(), MAX_HANDLES - 2);
        assert_secrets_kept(&rig);
    }
}

#[test]
fn a_broken_stream_ends_the_session_with_its_cause() {
    let rig = rig();
    let oversized = [&Request::Init.encode(0)[..], &[0xff; 8]].concat();
    for (input, cause) in
        [(oversized, "claims 4294967295 bytes"), (Request::Limits.encode(1).to_vec(), "not of the kind")]
    {
        let ran = rig.client("ssh", "worker").args(["-s", "db1", "sftp"]).feed(input).finish();
        assert!(ran.status == 77 && ran.stderr.contains(cause), "{}", ran.stderr);
    }
}

#[test]
fn a_link_swapped_in_a_loop_leaks_nothing_from_an_agent() {
    let rig = rig();
    furnish(&rig);
    std::fs::create_dir(rig.in_home("work/app/swapped")).unwrap();
    std::fs::write(rig.in_home("work/app/swapped/key"), "open").unwrap();
    let (folder, link, done) =
        (rig.in_home("work/app/swapped"), rig.in_home("work/app/to-vault"), AtomicBool::new(false));
    let mut client = Client::new(&rig, "db1");
    let mut read = Vec::new();
    std::thread::scope(|threads| {
        threads.spawn(|| {
            while !done.load(Relaxed) {
                renameat_with(CWD, &folder, CWD, &link, RenameFlags::EXCHANGE).unwrap();
                std::thread::yield_now();
            }
        });
        let reader = threads.spawn(|| {
            for _ in 0..100 {
                let opened =
                    client.ask_all(&vec![open("work/app/swapped/key", 1); 200]).into_iter().filter_map(handle_in);
                let uses = opened.flat_map(|it| {
                    [Request::Read { handle: it.clone(), offset: 0, length: 99 }, Request::Close { handle: it }]
                });
                read.extend(client.ask_all(&uses.collect::<Vec<_>>()).into_iter().step_by(2));
            }
        });
        let outcome = reader.join();
        done.store(true, Relaxed);
        outcome.unwrap();
    });
    assert!(read.iter().all(|reply| *reply == Reply::Data("open".into())), "{SECRET} leaked");
    assert!((1..20_000).contains(&read.len()), "the link was never met, or always: {}", read.len());
}
